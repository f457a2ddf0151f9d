// The pages of one run, and the comparison of runs.
import { createRoute } from "@tanstack/react-router";
import { OfflineRunPage } from "../offline/OfflineRunPage";
import { OFFLINE_REPORT } from "../offline/report";
import { Overview } from "../report/Overview";
import { SelfTimesPage } from "../report/SelfTimesPage";
import { TablePage } from "../report/TablePage";
import { RunPage } from "../runs/RunPage";
import { scalesInUrl } from "../whatif/scales";
import { lazyPage } from "./lazyPage";
import { root } from "./root";
import { search } from "./search";

const run = createRoute({
  getParentRoute: () => root,
  path: "/runs/$runId",
  component: OFFLINE_REPORT ? OfflineRunPage : RunPage,
  validateSearch: search([], ["rank"]),
});
const overview = createRoute({ getParentRoute: () => run, path: "/", component: Overview });
const source = createRoute({
  getParentRoute: () => run,
  path: "source",
  component: lazyPage(() => import("../source/SourcePage"), "SourcePage"),
  validateSearch: search(["file"], ["line"]),
});
const edit = createRoute({
  getParentRoute: () => run,
  path: "edit",
  component: lazyPage(() => import("../rerun/EditPage"), "EditPage"),
  validateSearch: search(["file"], ["line", "finding"]),
});
const timeline = createRoute({
  getParentRoute: () => run,
  path: "timeline",
  component: lazyPage(() => import("../timeline/TimelinePage"), "TimelinePage"),
  validateSearch: search(["q", "span", "range", "colour", "fold", "pin", "with", "steps"], ["from", "to", "align"]),
});
const inRun = { getParentRoute: () => run };
const listed = { ...inRun, validateSearch: search(["q", "sort"], []) };
const analyses = [
  createRoute({ ...listed, path: "self-times", component: SelfTimesPage }),
  createRoute({
    ...listed,
    path: "kernels",
    component: lazyPage(() => import("../device/KernelsPage"), "KernelsPage"),
  }),
  createRoute({
    ...listed,
    path: "flops",
    component: lazyPage(() => import("../flops/FlopsPage"), "FlopsPage"),
  }),
  createRoute({
    ...inRun,
    path: "hardware",
    component: lazyPage(() => import("../hardware/HardwarePage"), "HardwarePage"),
    validateSearch: search(["by", "sort"], []),
  }),
  createRoute({
    ...inRun,
    path: "device",
    component: lazyPage(() => import("../device/DevicePage"), "DevicePage"),
  }),
  createRoute({
    ...inRun,
    path: "ranks",
    component: lazyPage(() => import("../ranks/RanksPage"), "RanksPage"),
  }),
  createRoute({
    ...inRun,
    path: "memory",
    component: lazyPage(() => import("../memory/MemoryPage"), "MemoryPage"),
    validateSearch: search(["of", "by", "kind", "fit"], []),
  }),
  createRoute({
    ...inRun,
    path: "flame",
    component: lazyPage(() => import("../flame/FlamePage"), "FlamePage"),
    validateSearch: search(["by", "at"], []),
  }),
  createRoute({
    ...inRun,
    path: "what-if",
    component: lazyPage(() => import("../whatif/WhatIfPage"), "WhatIfPage"),
    validateSearch: (raw: Record<string, unknown>): { by?: string; scale?: string[] } => ({
      ...search(["by"], [])(raw),
      scale: scalesInUrl(raw.scale),
    }),
  }),
] as const;
const table = createRoute({
  ...inRun,
  validateSearch: search(["q", "sort", "layers"], []),
  path: "$table",
  component: TablePage,
});

const compare = createRoute({
  getParentRoute: () => root,
  path: "/compare",
  component: lazyPage(() => import("../compare/ComparePage"), "ComparePage"),
  validateSearch: search(["runs", "view", "q", "sort", "at", "rows"], ["pair"]),
});

export const runRoutes = [run.addChildren([overview, source, edit, timeline, ...analyses, table]), compare] as const;
