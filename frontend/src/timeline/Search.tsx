import { useMutation } from "@tanstack/react-query";
import { type KeyboardEvent, useEffect, useEffectEvent, useRef } from "react";
import { api, dataOf, isOutage } from "../api/client";
import { RETRY_WHILE_PREPARING, errorOf } from "../api/retry";
import { queryClient } from "../api/queries";
import { count } from "../ui/format";
import { useShortcuts } from "./keys";
import { paramsOf, type LoadedSection, type Span, spanQuery } from "./sections";
import type { Change, View } from "./view";
import type { TimeWindow } from "./window";

const TYPING_MS = 250;
const RETRY_MS = 2000;

interface Props {
  section: LoadedSection;
  view: View;
  change: Change;
  window: TimeWindow;
  onFound: (section: LoadedSection, span: Span) => void;
}

export function Search({ section, view, change, window, onFound }: Props) {
  const input = useRef<HTMLInputElement>(null);
  const box = useRef<HTMLSpanElement>(null);
  const typing = useRef<ReturnType<typeof setTimeout>>(undefined);
  const within = JSON.stringify(section.source);
  const search = useMutation({
    ...RETRY_WHILE_PREPARING,
    mutationFn: async ({ q, direction }: { q: string; within: string; direction?: "next" | "previous" }) => {
      const after = view.span?.section === section.key ? view.span.id : undefined;
      const start = {
        after,
        from_ns: Math.round(window.fromNs + section.offsetNs),
        backwards: direction === "previous",
      };
      const found = await dataOf(
        api.GET("/api/v1/runs/{run_id}/timeline/search", paramsOf(section.source, {}, { q, ...start })),
      );
      // The outer mutation does the retrying, so that it can show why it is waiting.
      const spanOf = (id: number) => queryClient.fetchQuery({ ...spanQuery(section.source, id), retry: false });
      const span = direction && found.id !== null && (await spanOf(found.id)).span;
      return { ...found, span };
    },
  });
  function go(direction?: "next" | "previous", q = input.current?.value) {
    clearTimeout(typing.current);
    change({ q: q?.trim() ? q : undefined });
    if (!q?.trim()) return;
    search.mutate(
      { q, within, direction },
      {
        onSuccess: ({ span }) => {
          if (span) onFound(section, span);
          else if (document.activeElement === box.current) input.current?.focus();
        },
      },
    );
  }
  /** Enter takes the focus out of the text, so that J and the other keys act on the match. It stays in the search. */
  function onKeyDown({ key, shiftKey, target }: KeyboardEvent) {
    if (key !== "Enter" || target instanceof HTMLButtonElement || !input.current?.value.trim()) return;
    box.current?.focus();
    go(shiftKey ? "previous" : "next");
  }
  const isCurrent = view.q === search.variables?.q && within === search.variables?.within;
  const follow = useEffectEvent((q = "") => {
    if (input.current && input.current !== document.activeElement) input.current.value = q;
    // A link that names no window leads to the first match.
    if (q && !isCurrent) go(view.window || view.span || view.range ? undefined : "next", q);
  });
  useEffect(() => follow(view.q), [view.q, within]);
  // Queries are fetched again after an outage, but this is a mutation.
  const repeat = useEffectEvent(() => go(search.variables?.direction));
  useEffect(() => {
    if (!search.error || !isOutage(search.error)) return;
    const timer = setTimeout(repeat, RETRY_MS);
    return () => clearTimeout(timer);
  }, [search.error]);
  useShortcuts({ "/": () => input.current?.select(), n: () => go("next"), N: () => go("previous") });

  const found = isCurrent ? search.data : undefined;
  const place = found?.span && found.span.id === view.span?.id ? `${count(found.position! + 1)} of ` : "";
  const tally = found ? (found.count ? `${place}${count(found.count)}${place ? "" : " found"}` : "no match") : "…";
  return (
    <span ref={box} className="search" role="search" tabIndex={-1} onKeyDown={onKeyDown}>
      <input
        ref={input}
        type="search"
        aria-label="Search spans"
        placeholder="Name, module or file:line"
        spellCheck={false}
        onChange={() => {
          clearTimeout(typing.current);
          typing.current = setTimeout(go, TYPING_MS);
        }}
        onKeyDown={({ key, currentTarget }) => key === "Escape" && currentTarget.blur()}
      />
      {view.q && (
        <>
          <button aria-label="Previous match" title="Previous match (Shift+N)" onClick={() => go("previous")}>
            ‹
          </button>
          <button aria-label="Next match" title="Next match (N)" onClick={() => go("next")}>
            ›
          </button>
          <output aria-label="Matches" className="muted clip">
            {errorOf(search)?.message ?? (found && section.title ? `${tally} in ${section.title}` : tally)}
          </output>
        </>
      )}
    </span>
  );
}
