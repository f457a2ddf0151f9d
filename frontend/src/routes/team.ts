// The pages around the runs: lists, projects, jobs and settings.
import { createRoute, lazyRouteComponent } from "@tanstack/react-router";
import { RunsPage } from "../runs/RunsPage";
import { SignInPage } from "../shell/SignIn";
import { root } from "./root";
import { search } from "./search";

const runs = createRoute({
  getParentRoute: () => root,
  path: "/",
  component: RunsPage,
  validateSearch: search(["q", "project", "tag", "hardware"], ["page"]),
});
const jobs = createRoute({
  getParentRoute: () => root,
  path: "/jobs",
  component: lazyRouteComponent(() => import("../jobs/JobsPage"), "JobsPage"),
  validateSearch: search(["q", "project", "status"], ["page"]),
});
const newJob = createRoute({
  getParentRoute: () => root,
  path: "/jobs/new",
  component: lazyRouteComponent(() => import("../jobs/SubmitPage"), "SubmitPage"),
  validateSearch: search(["project"], []),
});
const history = [
  createRoute({
    getParentRoute: () => root,
    path: "/series",
    component: lazyRouteComponent(() => import("../history/SeriesPage"), "SeriesPage"),
    validateSearch: search(["project", "name", "hardware", "branch", "plot", "part", "by"], ["limit"]),
  }),
  createRoute({
    getParentRoute: () => root,
    path: "/project",
    component: lazyRouteComponent(() => import("../history/ProjectPage"), "ProjectPage"),
    validateSearch: search(["name"], []),
  }),
] as const;
const strategies = createRoute({
  getParentRoute: () => root,
  path: "/jobs/$jobId/strategies",
  component: lazyRouteComponent(() => import("../bench/BenchPage"), "BenchPage"),
});
const workers = createRoute({
  getParentRoute: () => root,
  path: "/workers",
  component: lazyRouteComponent(() => import("../jobs/WorkersPage"), "WorkersPage"),
});
const watching = [
  createRoute({
    getParentRoute: () => root,
    path: "/watches",
    component: lazyRouteComponent(() => import("../watch/WatchesPage"), "WatchesPage"),
    validateSearch: search(["q", "project"], ["page"]),
  }),
  createRoute({
    getParentRoute: () => root,
    path: "/watches/$watchId",
    component: lazyRouteComponent(() => import("../watch/WatchPage"), "WatchPage"),
    validateSearch: search(["show"], ["rank"]),
  }),
] as const;
const signIn = createRoute({ getParentRoute: () => root, path: "/sign-in", component: SignInPage });
const settings = createRoute({
  getParentRoute: () => root,
  path: "/settings",
  component: lazyRouteComponent(() => import("../settings/SettingsPage"), "SettingsPage"),
  validateSearch: search(["view", "project"], []),
});
const job = createRoute({
  getParentRoute: () => root,
  path: "/jobs/$jobId",
  component: lazyRouteComponent(() => import("../jobs/JobPage"), "JobPage"),
});

export const teamRoutes = [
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
] as const;
