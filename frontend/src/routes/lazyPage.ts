import { lazyRouteComponent } from "@tanstack/react-router";
import { isServiceUp, serviceReturns } from "../api/failures";
import { tellFailure } from "../ui/notices";

/**
 * Load a page's code when it is first opened. If that fails, the router reloads the tab, which during an outage would
 * leave the browser's own error page. So the reload waits for the service.
 */
export const lazyPage: typeof lazyRouteComponent = (load, name) =>
  lazyRouteComponent(
    () =>
      load().catch(async (error) => {
        if (await isServiceUp()) throw error;
        tellFailure("The server cannot be reached. The page opens as soon as it is back.");
        await serviceReturns();
        location.reload();
        return new Promise<never>(() => {});
      }),
    name,
  );
