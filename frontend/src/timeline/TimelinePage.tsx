import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { useState } from "react";
import { errorOf } from "../api/retry";
import { runQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { Loaded, ErrorNotice } from "../ui/states";
import type { Move } from "./gestures";
import { useShortcuts } from "./keys";
import { laneOfRow, layOut } from "./lanes";
import { RangeTable } from "./RangeTable";
import { Search } from "./Search";
import {
  isLoaded,
  type Layout,
  layoutQuery,
  MAIN,
  type LoadedSection,
  type Source,
  type Span,
  spanQuery,
  spanWindow,
  useSections,
  wholeOf,
} from "./sections";
import { Selection } from "./Selection";
import { Toolbar } from "./Toolbar";
import { Tracks } from "./Tracks";
import { type Change, toggled, useView, type View } from "./view";
import { around, clamped, revealing } from "./window";

const route = getRouteApi("/runs/$runId/timeline");

/** The timeline renders without waiting for the report. */
export function TimelinePage() {
  const { runId } = route.useParams();
  const { rank } = route.useSearch();
  const run = useQuery({ ...runQuery(runId), refetchOnMount: false }).data!;
  const [view, change] = useView();
  const source = { runId, rank, traced: view.traced, edition: run.edition };
  return (
    <Loaded query={useQuery(layoutQuery(source))}>
      {(layout) => <Timeline key={JSON.stringify(source)} {...{ run, source, layout, view, change }} />}
    </Loaded>
  );
}

interface Props {
  run: Schemas["Run"];
  source: Source;
  layout: Layout;
  view: View;
  change: Change;
}

function Timeline({ run, source, layout, view, change }: Props) {
  const sections = useSections(run, source, layout, view);
  const main = { ...sections[0]!, layout };
  const shown = sections.filter(isLoaded);
  const sectionOf = (key = MAIN) => shown.find((section) => section.key === key);
  const lanes = layOut(sections, view.toggledKeys, view.pinned);
  const whole = wholeOf([main, ...shown]);
  const stepWindow = (step: number) =>
    around({ fromNs: layout.step_start_ns[step] ?? 0, toNs: layout.step_end_ns[step] ?? layout.duration_ns });
  const windowOf = ({ window, step }: View) => clamped(window ?? stepWindow(step), whole);
  const move: Move = (how) => change((before) => ({ window: clamped(how(windowOf(before)), whole) }));

  const owner = view.span && sectionOf(view.span.section);
  const relations = useQuery({ ...spanQuery(owner?.source ?? source, view.span?.id ?? 0), enabled: Boolean(owner) });
  const selected = owner && relations.data && { section: owner, found: relations.data };
  const isSelecting = Boolean(owner) && relations.isLoading;
  const rangeOwner = view.range && sectionOf(view.range.section);
  const [revealCount, setRevealCount] = useState(0);

  function goTo(section: LoadedSection, span: Span) {
    const lane = laneOfRow(lanes, section, span.row);
    change(({ toggledKeys }) => ({
      span: { section: section.key, id: span.id },
      range: undefined,
      toggledKeys: lane?.isCollapsed ? toggled(toggledKeys, lane.key) : toggledKeys,
    }));
    move((window) => revealing(window, spanWindow(section, span)));
    setRevealCount((count) => count + 1);
  }
  function fit() {
    const interval = selected ? spanWindow(selected.section, selected.found.span) : view.range;
    move(() => (interval ? around(interval) : whole));
  }
  const counterpart = selected?.found.counterpart;
  useShortcuts({
    f: () => isSelecting || fit(),
    j: () => counterpart && goTo(selected.section, counterpart),
    Escape: () => change(view.span || view.range ? { span: undefined, range: undefined } : { q: undefined }),
  });
  const window = windowOf(view);
  return (
    <>
      <Toolbar
        {...{ run, main, shown, view, change, window, whole }}
        onMove={move}
        onStep={(step) => change({ step, window: clamped(stepWindow(step), whole) })}
      >
        <Search section={owner ?? shown[0] ?? main} {...{ view, change, window }} onFound={goTo} />
      </Toolbar>
      <Tracks {...{ main, lanes, view, change, window, whole, selected, isSelecting, revealCount }} onMove={move} />
      {rangeOwner && view.range ? (
        <RangeTable section={rangeOwner} range={view.range} change={change} onFit={fit} />
      ) : (
        <Selection selected={selected} isSelecting={isSelecting} onGo={goTo} onFit={fit}>
          {owner && <ErrorNotice error={errorOf(relations)} />}
        </Selection>
      )}
    </>
  );
}
