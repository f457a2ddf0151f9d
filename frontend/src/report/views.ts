// A run's places, which are named for the user's questions, and the views that each holds.
import { useMatches } from "@tanstack/react-router";
import type { Part } from "../api/runQueries";
import type { Schemas } from "../api/schemas";
import { tableOf, type TableName } from "./rows";
import { holdsSource, omitsSource } from "./source";

type Report = Schemas["Report"];

export const PLACES = ["Overview", "Code", "Timeline", "Hardware", "Memory", "Ranks"] as const;
export type PlaceName = (typeof PLACES)[number];

interface View {
  place?: PlaceName;
  title: string;
  /** A view that is empty for lack of a profiler flag is still offered, and names the flag. */
  isOffered: (report: Report) => boolean;
  /** The parts of the report that it needs whole. */
  needs: Part[];
  /** Whether it is one of the groupings of the table in Code. */
  isGrouping?: boolean;
  /** Whether it shows its costliest rows while the others load. */
  startsEarly?: boolean;
}

const hasSteps = ({ steps }: Report) => steps.count > 0;
const isTraced = (report: Report) => hasSteps(report) && !report.sampling;
const isOnDevice = ({ clock }: Report) => clock === "device";
const grouping = (title: string, isOffered: View["isOffered"], needs: Part[], startsEarly = false): View => ({
  place: "Code",
  isGrouping: true,
  ...{ title, isOffered, needs, startsEarly },
});
const OF_LINES: Part[] = ["lines", "shapes", "submodules", "modules"];

/** Each view by the last part of its path. A place opens on the first of its views that is offered. */
const DECLARED = {
  "": { place: "Overview", title: "Overview", isOffered: () => true, needs: [] },
  source: {
    place: "Code",
    title: "Source",
    isOffered: (report) => holdsSource(report) || omitsSource(report),
    needs: [...OF_LINES, "phase_lines", "memory"],
  },
  lines: grouping("Lines", (report) => hasSteps(report) && report.attribution === "line", OF_LINES, true),
  functions: grouping("Functions", hasSteps, ["functions"], true),
  modules: grouping("Modules", isTraced, ["modules"]),
  ops: grouping("Ops", hasSteps, ["ops", "op_rest", "shapes"], true),
  ranges: grouping("Ranges", isTraced, ["ranges"]),
  kernels: grouping("Kernels", isOnDevice, ["kernels"], true),
  "self-times": grouping("Self times", isTraced, ["self_times"]),
  flame: { place: "Code", title: "Flame graph", isOffered: hasSteps, needs: ["flame"] },
  timeline: { place: "Timeline", title: "Timeline", isOffered: hasSteps, needs: [] },
  device: { place: "Hardware", title: "Device time", isOffered: isOnDevice, needs: ["collectives"] },
  hardware: {
    place: "Hardware",
    title: "Roofline",
    isOffered: ({ account }) => Boolean(account),
    needs: ["lines", "shapes"],
  },
  flops: { place: "Hardware", title: "FLOPs", isOffered: isTraced, needs: ["flop_ops", "shapes"] },
  "what-if": {
    place: "Hardware",
    title: "What if",
    isOffered: isTraced,
    needs: [
      ...(["lines", "functions", "modules", "ops", "op_rest", "ranges", "kernels"] as const),
      ...(["critical_lines", "critical_modules", "critical_ops", "synchronisations"] as const),
    ],
  },
  memory: { place: "Memory", title: "Memory", isOffered: ({ sampling }) => !sampling, needs: ["memory", "lines"] },
  ranks: { place: "Ranks", title: "Ranks", isOffered: ({ ranks }) => ranks.length > 0, needs: ["collectives"] },
  edit: { title: "Edit and rerun", isOffered: () => false, needs: ["lines"] },
} satisfies Record<string, View> & Record<TableName, View>;

export type ViewName = keyof typeof DECLARED;
export const VIEWS: Record<ViewName, View> = DECLARED;

export const titleOf = (name: ViewName, report: Report) =>
  name === "ops" ? tableOf(name, report).title : VIEWS[name].title;

export const viewsOf = (place: PlaceName, report: Report) =>
  (Object.keys(VIEWS) as ViewName[]).filter((name) => VIEWS[name].place === place && VIEWS[name].isOffered(report));

/** Return the table that names the user's code most closely. */
export const finestTable = ({ lines, functions }: Report): TableName =>
  lines.length ? "lines" : functions.length ? "functions" : "ops";

/** Return the view that is on screen, which lags the URL while its code loads. It is undefined for an unknown path. */
export function useViewName(): ViewName | undefined {
  return useMatches({
    select: (matches) => {
      const { routeId, params } = matches.at(-1)!;
      const name = "table" in params ? params.table : (routeId.split("/")[3] ?? "");
      return Object.hasOwn(VIEWS, name) ? (name as ViewName) : undefined;
    },
  });
}
