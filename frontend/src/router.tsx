// All view state lives in the URL, so that a pasted link shows a colleague the same thing.
import { createHashHistory, createRouter } from "@tanstack/react-router";
import { PREFIX } from "./api/prefix";
import "./api/token";
import { OFFLINE_REPORT } from "./offline/report";
import { root } from "./routes/root";
import { runRoutes } from "./routes/run";
import { teamRoutes } from "./routes/team";

const routeTree = root.addChildren([...teamRoutes, ...runRoutes]);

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
