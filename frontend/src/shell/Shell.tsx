import { useQuery } from "@tanstack/react-query";
import { Link, Outlet, useLocation } from "@tanstack/react-router";
import { accessQuery } from "../api/queries";
import { Loaded } from "../ui/states";
import { toggleTheme, useTheme } from "../ui/theme";
import { TokenForm } from "./TokenForm";
import { Uploads } from "./Uploads";

export function Shell() {
  const access = useQuery(accessQuery);
  const other = useTheme() === "dark" ? "Light" : "Dark";
  const inJobs = useLocation().pathname.startsWith("/jobs");
  return (
    <>
      <header className="top">
        <Link to="/" className="brand">
          <img src="/assets/icon.svg" alt="" width={20} height={20} />
          Backspan
        </Link>
        <nav className="tabs" aria-label="Main">
          <Link to="/" className={inJobs ? "" : "current"} activeProps={{}}>
            Runs
          </Link>
          <Link to="/jobs" className={inJobs ? "current" : ""} activeProps={{}}>
            Jobs
          </Link>
          <a href="/api/docs">API</a>
        </nav>
        <button className="quiet" onClick={toggleTheme}>
          {other} theme
        </button>
        {access.data?.can_read && <Uploads />}
        <Link to="/jobs/new" className="button primary">
          New job
        </Link>
      </header>
      <main>
        <Loaded query={access}>
          {({ can_read }) => (can_read ? <Outlet /> : <TokenForm reason="This Backspan needs a token." />)}
        </Loaded>
      </main>
    </>
  );
}
