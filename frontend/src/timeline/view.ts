// Holds the timeline's state in React, where a change is instant. The URL is updated a moment later.
import { getRouteApi } from "@tanstack/react-router";
import { useCallback, useEffect, useRef, useState } from "react";
import { type Colouring, COLOURINGS } from "./colours";
import { OTHER } from "./sections";
import type { TimeWindow } from "./window";

const route = getRouteApi("/runs/$runId/timeline");
const URL_DELAY_MS = 200;

export interface View {
  /** This is unset until the user pans or zooms, and the first step is shown meanwhile. */
  window?: TimeWindow;
  span?: { section: string; id: number };
  /** The times are on the shared axis, not on the section's own clock. */
  range?: TimeWindow & { section: string };
  q?: string;
  colouring: Colouring;
  toggledKeys: string[];
  pinned: string[];
  otherRun?: string;
  /** The step at which sections are aligned, counted from 0. */
  step: number;
  traced: boolean;
}

export type Change = (changes: Partial<View> | ((view: View) => Partial<View>)) => void;

type Search = Partial<
  Record<"q" | "span" | "range" | "colour" | "fold" | "pin" | "with" | "steps", string> &
    Record<"from" | "to" | "align", number>
>;

function parseWindow(from?: string | number, to?: string | number): TimeWindow | undefined {
  const [fromNs, toNs] = [Number(from), Number(to)];
  return Number.isSafeInteger(fromNs) && Number.isSafeInteger(toNs) && fromNs <= toNs ? { fromNs, toNs } : undefined;
}

function viewOf(search: Search): View {
  const [spanSection, id] = search.span?.split(".") ?? [];
  const [rangeSection = "", from, to] = search.range?.split(".") ?? [];
  const range = parseWindow(from, to);
  return {
    window: parseWindow(search.from, search.to),
    span: spanSection && /^\d{1,10}$/.test(id ?? "") ? { section: spanSection, id: Number(id) } : undefined,
    range: range && { ...range, section: rangeSection },
    q: search.q,
    colouring: COLOURINGS.find((one) => one === search.colour) ?? "phase",
    toggledKeys: search.fold?.split("_") ?? [],
    pinned: search.pin?.split("_") ?? [],
    otherRun: search.with?.replace(/^run-/, ""),
    step: Math.max((search.align ?? 1) - 1, 0),
    traced: search.steps === "traced",
  };
}

function searchOf(view: View): Search {
  const { window, span, range } = view;
  return {
    from: window && Math.round(window.fromNs),
    to: window && Math.round(window.toNs),
    span: span && `${span.section}.${span.id}`,
    range: range && `${range.section}.${range.fromNs}.${range.toNs}`,
    q: view.q,
    colour: view.colouring === "phase" ? undefined : view.colouring,
    fold: view.toggledKeys.join("_") || undefined,
    pin: view.pinned.join("_") || undefined,
    // The prefix keeps the router from parsing an id as a number.
    with: view.otherRun && `run-${view.otherRun}`,
    align: view.step ? view.step + 1 : undefined,
    steps: view.traced ? "traced" : undefined,
  };
}

const textOf = (view: View) => JSON.stringify(searchOf(view));

export function useView(): [View, Change] {
  const navigate = route.useNavigate();
  const linked = textOf(viewOf(route.useSearch()));
  const [view, setView] = useState(() => viewOf(JSON.parse(linked) as Search));
  const written = useRef(linked);
  // The back button, or a link, has changed the URL.
  useEffect(() => {
    if (linked !== written.current) setView(viewOf(JSON.parse((written.current = linked)) as Search));
  }, [linked]);
  useEffect(() => {
    if (textOf(view) === written.current) return;
    const timer = setTimeout(() => {
      if (!location.pathname.endsWith("/timeline")) return;
      written.current = textOf(view);
      void navigate({ search: ({ rank }) => ({ ...searchOf(view), rank }), replace: true, resetScroll: false });
    }, URL_DELAY_MS);
    return () => clearTimeout(timer);
  }, [view, navigate]);
  const change: Change = useCallback(
    (changes) => setView((before) => ({ ...before, ...(typeof changes === "function" ? changes(before) : changes) })),
    [],
  );
  return [view, change];
}

/**
 * Change the stacked run, and drop the state that names the old one's spans and tracks, whose ids would mean others.
 */
export function withOtherRun({ span, range, toggledKeys, pinned }: View, otherRun?: string): Partial<View> {
  const stays = (key = "") => key.split(".")[0] !== OTHER;
  return {
    otherRun,
    span: stays(span?.section) ? span : undefined,
    range: stays(range?.section) ? range : undefined,
    toggledKeys: toggledKeys.filter((key) => stays(key)),
    pinned: pinned.filter((key) => stays(key)),
  };
}

export const toggled = (keys: string[], key: string) =>
  keys.includes(key) ? keys.filter((one) => one !== key) : [...keys, key];
