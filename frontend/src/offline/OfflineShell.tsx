import { Link, Navigate, Outlet, useLocation } from "@tanstack/react-router";
import { useState } from "react";
import { toggleTheme, useTheme } from "../ui/theme";
import { OFFLINE_REPORT, OFFLINE_RUN_ID } from "./report";

const RUN = { to: "/runs/$runId", params: { runId: OFFLINE_RUN_ID } } as const;

/** This replaces `Shell` in an offline report, which has one run and no account. */
export function OfflineShell() {
  const { iconUrl, version, licences } = OFFLINE_REPORT!;
  const other = useTheme() === "dark" ? "Light" : "Dark";
  const isInRun = useLocation().pathname.startsWith(`/runs/${OFFLINE_RUN_ID}`);
  const [licencesUrl] = useState(() => URL.createObjectURL(new Blob([licences], { type: "text/plain" })));
  return (
    <>
      <header className="top">
        <Link {...RUN} className="brand">
          <img src={iconUrl} alt="" width={20} height={20} />
          Backspan
        </Link>
        <span className="muted grow clip">Offline report, written by version {version}</span>
        <a className="muted" href={licencesUrl} download="licences.txt">
          Licences
        </a>
        <button className="quiet" onClick={toggleTheme}>
          {other} theme
        </button>
      </header>
      <main>{isInRun ? <Outlet /> : <Navigate {...RUN} replace />}</main>
    </>
  );
}
