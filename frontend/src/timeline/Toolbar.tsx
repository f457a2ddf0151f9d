import { useMutation, useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { download } from "../api/client";
import { RETRY_WHILE_PREPARING, errorOf } from "../api/retry";
import { runsQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { Switch } from "../ui/filters";
import { duration, dateTime } from "../ui/format";
import { PHASES } from "../ui/phases";
import { ErrorNotice } from "../ui/states";
import { type Colouring, COLOURINGS, KIND_NAMES } from "./colours";
import type { Move } from "./gestures";
import { Help } from "./Help";
import { useShortcuts } from "./keys";
import type { LoadedSection } from "./sections";
import { StepBox } from "./StepBox";
import { stepInView } from "./steps";
import { type Change, type View, withOtherRun } from "./view";
import { lengthNs, shifted, type TimeWindow, zoomed } from "./window";

interface Props {
  run: Schemas["Run"];
  main: LoadedSection;
  view: View;
  change: Change;
  window: TimeWindow;
  whole: TimeWindow;
  shown: LoadedSection[];
  onMove: Move;
  onStep: (step: number) => void;
  children: ReactNode;
}

export function Toolbar({ run, main, view, change, window, whole, shown, onMove, onStep, children }: Props) {
  const [isHelpOpen, setHelpOpen] = useState(false);
  const { step_start_ns, has_traced } = main.layout;
  const step = stepInView(main.layout, window, view.step);
  const goTo = (to: number) => to >= 0 && to < step_start_ns.length && onStep(to);
  useShortcuts({ "?": () => setHelpOpen(true), "[": () => goTo(step - 1), "]": () => goTo(step + 1) });
  const rangeOwner = shown.find(({ key }) => key === view.range?.section);
  const save = useMutation({
    ...RETRY_WHILE_PREPARING,
    mutationFn: () => {
      const { source, title, offsetNs } = rangeOwner ?? main;
      const query = new URLSearchParams({ traced: String(source.traced) });
      if (source.rank !== undefined) query.set("rank", String(source.rank));
      if (rangeOwner && view.range) {
        const { fromNs, toNs } = shifted(view.range, offsetNs);
        query.set("from_ns", String(fromNs));
        query.set("to_ns", String(toNs));
      }
      const name =
        source.runId !== run.id ? title : source.rank === undefined ? run.name : `${run.name}-rank${source.rank}`;
      return download(`/api/v1/runs/${source.runId}/timeline/export?${query}`, `${name}-timeline`);
    },
  });
  return (
    <>
      <div className="toolbar">
        <StepBox step={step} count={step_start_ns.length} onStep={onStep} />
        <span className="switch">
          <button aria-label="Zoom in" title="Zoom in (W)" onClick={() => onMove((window) => zoomed(window, 0.5))}>
            +
          </button>
          <button aria-label="Zoom out" title="Zoom out (S)" onClick={() => onMove((window) => zoomed(window, 2))}>
            −
          </button>
          <button onClick={() => onMove(() => whole)}>Show all</button>
        </span>
        {children}
        <span className="grow" />
        <OtherRun run={run} value={view.otherRun} onChange={(id) => change((before) => withOtherRun(before, id))} />
        <button
          disabled={save.isPending}
          title="A Chrome trace with these labels, for Perfetto"
          onClick={() => save.mutate()}
        >
          {save.isPending
            ? "Exporting…"
            : rangeOwner
              ? `Export range${view.q ? ", all spans" : ""}`
              : view.q
                ? "Export all spans"
                : "Export"}
        </button>
        <button aria-label="Keys" title="Keys (?)" onClick={() => setHelpOpen(true)}>
          ?
        </button>
      </div>
      <div className="toolbar">
        <select
          aria-label="Colour"
          value={view.colouring}
          onChange={({ target }) => change({ colouring: target.value as Colouring })}
        >
          {COLOURINGS.map((one) => (
            <option key={one} value={one}>
              Colour by {one}
            </option>
          ))}
        </select>
        <Legend colouring={view.colouring} />
        <span className="grow" />
        {shown.length > 1 && (
          <span className="muted">
            Aligned at the start of step {view.step + 1}
            {shown.some(({ layout }) => layout.step_start_ns.length <= view.step) && ", or of a shorter run's last"} ·
          </span>
        )}
        <output className="muted" aria-label="Window" aria-live="off">
          {duration(lengthNs(window) / 1e3)} of {duration(lengthNs(whole) / 1e3)}
        </output>
        {has_traced && (
          <span title="The traced steps have the memory counter, but line tracing slows them">
            <Switch
              label="Steps"
              options={["Profiled steps", "Traced steps"]}
              value={view.traced ? "Traced steps" : "Profiled steps"}
              onChange={(to) =>
                change({
                  traced: to === "Traced steps",
                  window: undefined,
                  span: undefined,
                  range: undefined,
                  step: 0,
                  toggledKeys: [],
                  pinned: [],
                })
              }
            />
          </span>
        )}
      </div>
      <ErrorNotice error={errorOf(save)} />
      {isHelpOpen && <Help onClose={() => setHelpOpen(false)} />}
    </>
  );
}

function Legend({ colouring }: { colouring: Colouring }) {
  if (colouring === "module")
    return <span className="muted">A module keeps its colour in forward, backward and on the device</span>;
  return (
    <span className="legend">
      {(colouring === "phase" ? PHASES : KIND_NAMES).map((name, index) => (
        <span key={name}>
          <i
            className="swatch"
            style={{ background: `var(--${colouring === "phase" ? `${name}-span` : `series-${index}`})` }}
          />
          {name}
        </span>
      ))}
    </span>
  );
}

function OtherRun({ run, value, onChange }: { run: Schemas["Run"]; value?: string; onChange: (id?: string) => void }) {
  const [wanted, setWanted] = useState(Boolean(value));
  const runs = useQuery({
    ...runsQuery({ project: run.project, status: "ready", limit: 100 }),
    enabled: wanted,
    refetchInterval: false,
  });
  const others = runs.data?.items.filter(({ id, is_pruned }) => id !== run.id && !is_pruned) ?? [];
  return (
    <select
      className="other-run"
      aria-label="Stack another run"
      value={value ?? ""}
      onPointerEnter={() => setWanted(true)}
      onFocus={() => setWanted(true)}
      onChange={({ target }) => onChange(target.value || undefined)}
    >
      <option value="">{value ? "No other run" : "Stack another run"}</option>
      {value && !others.some(({ id }) => id === value) && <option value={value}>Run {value}</option>}
      {others.map(({ id, name, created_at }) => (
        <option key={id} value={id}>
          {name}, {dateTime(created_at)}
        </option>
      ))}
    </select>
  );
}
