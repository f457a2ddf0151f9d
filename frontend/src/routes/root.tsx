import { createRootRoute } from "@tanstack/react-router";
import { OfflineShell } from "../offline/OfflineShell";
import { OFFLINE_REPORT } from "../offline/report";
import { Shell } from "../shell/Shell";
import { Empty } from "../ui/states";

export const root = createRootRoute({
  component: OFFLINE_REPORT ? OfflineShell : Shell,
  notFoundComponent: () => <Empty title="There is no such page" />,
});
