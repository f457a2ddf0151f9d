// All view state lives in the URL, so that a pasted link shows a colleague the same thing.
import {
  createHashHistory,
  createRootRoute,
  createRoute,
  createRouter,
  lazyRouteComponent,
  retainSearchParams,
} from "@tanstack/react-router";
import { PREFIX } from "./api/prefix";
import "./api/token";
import { OFFLINE_REPORT } from "./offline/report";
import { OfflineRunPage } from "./offline/OfflineRunPage";
import { OfflineShell } from "./offline/OfflineShell";
import { Overview } from "./report/Overview";
import { SelfTimesPage } from "./report/SelfTimesPage";
import { TablePage } from "./report/TablePage";
import { RunPage } from "./runs/RunPage";
import { RunsPage } from "./runs/RunsPage";
import { Shell } from "./shell/Shell";
import { SignInPage } from "./shell/SignIn";
import { Empty } from "./ui/states";
import { scalesInUrl } from "./whatif/scales";

// These parameters can be negative, because a stacked run may begin before the time axis does.
const SIGNED = ["from", "to"];

function search<Text extends string, Count extends string>(texts: Text[], counts: Count[]) {
  return (raw: Record<string, unknown>) => {
    const text = (value: unknown) =>
      ["string", "number", "boolean"].includes(typeof value) ? String(value) : undefined;
    const count = (value: unknown, key: string) =>
      typeof value === "number" && (value >= 0 || SIGNED.includes(key)) ? Math.floor(value) : undefined;
    return Object.fromEntries([
      ...texts.map((key) => [key, text(raw[key]) || undefined]),
      ...counts.map((key) => [key, count(raw[key], key)]),
    ]) as NoInfer<Partial<Record<Text, string> & Record<Count, number>>>;
  };
}

const root = createRootRoute({
  component: OFFLINE_REPORT ? OfflineShell : Shell,
  notFoundComponent: () => <Empty title="There is no such page" />,
});
const runs = createRoute({
  getParentRoute: () => root,
  path: "/",
  component: RunsPage,
  validateSearch: search(["q", "project", "tag", "hardware"], ["page"]),
});
const jobs = createRoute({
  getParentRoute: () => root,
  path: "/jobs",
  component: lazyRouteComponent(() => import("./jobs/JobsPage"), "JobsPage"),
  validateSearch: search(["q", "project", "status"], ["page"]),
});
const newJob = createRoute({
  getParentRoute: () => root,
  path: "/jobs/new",
  component: lazyRouteComponent(() => import("./jobs/SubmitPage"), "SubmitPage"),
  validateSearch: search(["project"], []),
});
const history = [
  createRoute({
    getParentRoute: () => root,
    path: "/compare",
    component: lazyRouteComponent(() => import("./compare/ComparePage"), "ComparePage"),
    validateSearch: search(["runs", "view", "q", "sort", "at"], ["pair"]),
  }),
  createRoute({
    getParentRoute: () => root,
    path: "/series",
    component: lazyRouteComponent(() => import("./history/SeriesPage"), "SeriesPage"),
    validateSearch: search(["project", "name", "hardware", "branch", "plot", "part", "by"], ["limit"]),
  }),
  createRoute({
    getParentRoute: () => root,
    path: "/project",
    component: lazyRouteComponent(() => import("./history/ProjectPage"), "ProjectPage"),
    validateSearch: search(["name"], []),
  }),
] as const;
const strategies = createRoute({
  getParentRoute: () => root,
  path: "/jobs/$jobId/strategies",
  component: lazyRouteComponent(() => import("./bench/BenchPage"), "BenchPage"),
});
const workers = createRoute({
  getParentRoute: () => root,
  path: "/workers",
  component: lazyRouteComponent(() => import("./jobs/WorkersPage"), "WorkersPage"),
});
const watching = [
  createRoute({
    getParentRoute: () => root,
    path: "/watches",
    component: lazyRouteComponent(() => import("./watch/WatchesPage"), "WatchesPage"),
    validateSearch: search(["q", "project"], ["page"]),
  }),
  createRoute({
    getParentRoute: () => root,
    path: "/watches/$watchId",
    component: lazyRouteComponent(() => import("./watch/WatchPage"), "WatchPage"),
    validateSearch: search(["show"], ["rank"]),
  }),
] as const;
const signIn = createRoute({ getParentRoute: () => root, path: "/sign-in", component: SignInPage });
const settings = createRoute({
  getParentRoute: () => root,
  path: "/settings",
  component: lazyRouteComponent(() => import("./settings/SettingsPage"), "SettingsPage"),
  validateSearch: search(["view", "project"], []),
});
const job = createRoute({
  getParentRoute: () => root,
  path: "/jobs/$jobId",
  component: lazyRouteComponent(() => import("./jobs/JobPage"), "JobPage"),
});
const run = createRoute({
  getParentRoute: () => root,
  path: "/runs/$runId",
  component: OFFLINE_REPORT ? OfflineRunPage : RunPage,
  validateSearch: search([], ["rank"]),
  search: { middlewares: [retainSearchParams(["rank"])] },
});
const overview = createRoute({ getParentRoute: () => run, path: "/", component: Overview });
const source = createRoute({
  getParentRoute: () => run,
  path: "source",
  component: lazyRouteComponent(() => import("./source/SourcePage"), "SourcePage"),
  validateSearch: search(["file"], ["line"]),
});
const edit = createRoute({
  getParentRoute: () => run,
  path: "edit",
  component: lazyRouteComponent(() => import("./rerun/EditPage"), "EditPage"),
  validateSearch: search(["file"], ["line", "finding"]),
});
const timeline = createRoute({
  getParentRoute: () => run,
  path: "timeline",
  component: lazyRouteComponent(() => import("./timeline/TimelinePage"), "TimelinePage"),
  validateSearch: search(["q", "span", "range", "colour", "fold", "pin", "with", "steps"], ["from", "to", "align"]),
});
const inRun = { getParentRoute: () => run };
const listed = { ...inRun, validateSearch: search(["q", "sort"], []) };
const analyses = [
  createRoute({ ...listed, path: "self-times", component: SelfTimesPage }),
  createRoute({
    ...listed,
    path: "kernels",
    component: lazyRouteComponent(() => import("./device/KernelsPage"), "KernelsPage"),
  }),
  createRoute({
    ...listed,
    path: "flops",
    component: lazyRouteComponent(() => import("./flops/FlopsPage"), "FlopsPage"),
  }),
  createRoute({
    ...inRun,
    path: "hardware",
    component: lazyRouteComponent(() => import("./hardware/HardwarePage"), "HardwarePage"),
    validateSearch: search(["by", "sort"], []),
  }),
  createRoute({
    ...inRun,
    path: "device",
    component: lazyRouteComponent(() => import("./device/DevicePage"), "DevicePage"),
  }),
  createRoute({
    ...inRun,
    path: "ranks",
    component: lazyRouteComponent(() => import("./ranks/RanksPage"), "RanksPage"),
  }),
  createRoute({
    ...inRun,
    path: "memory",
    component: lazyRouteComponent(() => import("./memory/MemoryPage"), "MemoryPage"),
    validateSearch: search(["of", "by", "kind", "fit"], []),
  }),
  createRoute({
    ...inRun,
    path: "flame",
    component: lazyRouteComponent(() => import("./flame/FlamePage"), "FlamePage"),
    validateSearch: search(["by", "at"], []),
  }),
  createRoute({
    ...inRun,
    path: "what-if",
    component: lazyRouteComponent(() => import("./whatif/WhatIfPage"), "WhatIfPage"),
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

const routeTree = root.addChildren([
  runs,
  jobs,
  newJob,
  job,
  workers,
  signIn,
  settings,
  strategies,
  ...history,
  ...watching,
  run.addChildren([overview, source, edit, timeline, ...analyses, table]),
]);

export const router = createRouter({
  routeTree,
  basepath: PREFIX || "/",
  history: OFFLINE_REPORT && createHashHistory(),
});

declare module "@tanstack/react-router" {
  interface Register {
    router: typeof router;
  }
}
