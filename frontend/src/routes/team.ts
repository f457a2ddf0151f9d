// The pages around the runs: lists, projects, jobs and settings.
import { createRoute } from "@tanstack/react-router";
import { RunsPage } from "../runs/RunsPage";
import { SignInPage } from "../shell/SignIn";
import { lazyPage } from "./lazyPage";
import { root } from "./root";
import { search } from "./search";

const runs = createRoute({
  getParentRoute: () => root,
  path: "/",
  component: RunsPage,
  validateSearch: search(["q", "project", "branch", "tag", "hardware", "ticked"], ["page"]),
});
const jobs = createRoute({
  getParentRoute: () => root,
  path: "/jobs",
  component: lazyPage(() => import("../jobs/JobsPage"), "JobsPage"),
  validateSearch: search(["q", "project", "status"], ["page"]),
});
const newJob = createRoute({
  getParentRoute: () => root,
  path: "/jobs/new",
  component: lazyPage(() => import("../jobs/SubmitPage"), "SubmitPage"),
  validateSearch: search(["project"], []),
});
const history = [
  createRoute({
    getParentRoute: () => root,
    path: "/series",
    component: lazyPage(() => import("../history/SeriesPage"), "SeriesPage"),
    validateSearch: search(["project", "name", "hardware", "branch", "plot", "part", "by"], ["limit"]),
  }),
  createRoute({
    getParentRoute: () => root,
    path: "/project",
    component: lazyPage(() => import("../history/ProjectPage"), "ProjectPage"),
    validateSearch: search(["name"], []),
  }),
  createRoute({
    getParentRoute: () => root,
    path: "/projects",
    component: lazyPage(() => import("../history/ProjectsPage"), "ProjectsPage"),
  }),
] as const;
const strategies = createRoute({
  getParentRoute: () => root,
  path: "/jobs/$jobId/strategies",
  component: lazyPage(() => import("../bench/BenchPage"), "BenchPage"),
});
const workers = createRoute({
  getParentRoute: () => root,
  path: "/workers",
  component: lazyPage(() => import("../jobs/WorkersPage"), "WorkersPage"),
});
const watching = [
  createRoute({
    getParentRoute: () => root,
    path: "/watches",
    component: lazyPage(() => import("../watch/WatchesPage"), "WatchesPage"),
    validateSearch: search(["q", "project"], ["page"]),
  }),
  createRoute({
    getParentRoute: () => root,
    path: "/watches/$watchId",
    component: lazyPage(() => import("../watch/WatchPage"), "WatchPage"),
    validateSearch: search(["show"], ["rank"]),
  }),
] as const;
const signIn = createRoute({ getParentRoute: () => root, path: "/sign-in", component: SignInPage });
const settings = createRoute({
  getParentRoute: () => root,
  path: "/settings",
  component: lazyPage(() => import("../settings/SettingsPage"), "SettingsPage"),
  validateSearch: search(["view", "project"], []),
});
const job = createRoute({
  getParentRoute: () => root,
  path: "/jobs/$jobId",
  component: lazyPage(() => import("../jobs/JobPage"), "JobPage"),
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
