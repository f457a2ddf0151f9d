import { QueryClientProvider } from "@tanstack/react-query";
import { RouterProvider } from "@tanstack/react-router";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { queryClient } from "./api/queries";
import { router } from "./router";
import { Notices } from "./ui/notices";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/tables.css";
import "./styles/pages.css";
import "./styles/run.css";
import "./styles/overview.css";
import "./styles/findings.css";
import "./styles/code.css";
import "./styles/compare.css";
import "./styles/bench.css";
import "./styles/rerun.css";
import "./styles/settings.css";
import "./styles/lists.css";
import "./styles/timeline.css";
import "./styles/flame.css";
import "./styles/hardware.css";
import "./styles/whatif.css";
import "./styles/watch.css";
import "./styles/ranks.css";
import "./styles/offline.css";

createRoot(document.getElementById("root")!).render(
  <StrictMode>
    <QueryClientProvider client={queryClient}>
      <RouterProvider router={router} />
      <Notices />
    </QueryClientProvider>
  </StrictMode>,
);
