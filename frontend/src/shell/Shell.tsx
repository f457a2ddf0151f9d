import { useQuery } from "@tanstack/react-query";
import { Link, Outlet, useLocation } from "@tanstack/react-router";
import { useEffect, useRef } from "react";
import { signOut } from "../api/identity";
import { meQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { tellFailure } from "../ui/notices";
import { Empty, Loaded } from "../ui/states";
import { toggleTheme, useTheme } from "../ui/theme";
import { usePageProject } from "./destination";
import { usePermissions } from "./permissions";
import { SignIn } from "./SignIn";
import { Uploads } from "./Uploads";

const SECTIONS = [
  ["/", "Runs"],
  ["/projects", "Projects"],
  ["/jobs", "Jobs"],
  ["/watches", "Watched"],
  ["/workers", "Workers"],
  ["/settings", "Settings"],
] as const;

export function Shell() {
  const { me, may, maySomewhere } = usePermissions();
  const other = useTheme() === "dark" ? "Light" : "Dark";
  const { pathname } = useLocation();
  const current = ["/project", "/series"].includes(pathname)
    ? "/projects"
    : SECTIONS.findLast(([path]) => pathname.startsWith(path))?.[0];
  const project = usePageProject();
  const reads = maySomewhere("read");
  const isIn = reads || may("account");
  const leave = (user: Schemas["Me"]) =>
    void signOut(user).catch((error: Error) => tellFailure(`You are still signed in. ${error.message}`));
  const main = useRef<HTMLElement>(null);
  // The main element scrolls instead of the document, so it needs the focus for Page Down and the arrow keys to work.
  useEffect(() => {
    if (document.activeElement === document.body) main.current!.focus();
  }, [pathname]);
  return (
    <>
      <header className="top">
        <Link to="/" className="brand">
          <img src="assets/icon.svg" alt="" width={20} height={20} />
          Backspan
        </Link>
        <nav className="tabs" aria-label="Main">
          {SECTIONS.filter(([path]) => (path === "/settings" ? may("account") : isIn)).map(([path, name]) => (
            <Link key={path} to={path} className={path === current ? "current" : ""} activeProps={{}}>
              {name}
            </Link>
          ))}
          <a href="api/docs">API</a>
        </nav>
        {(me?.via === "session" || me?.via === "proxy") && <span className="muted clip user">{me.name}</span>}
        {me && !["nobody", "proxy"].includes(me.via) && (!me.is_open || me.via === "session") && (
          <button className="quiet" onClick={() => leave(me)}>
            Sign out
          </button>
        )}
        <button className="quiet theme" aria-label={`${other} theme`} title={`${other} theme`} onClick={toggleTheme} />
        {reads && maySomewhere("push") && <Uploads />}
        {(maySomewhere("submit") || me?.is_open) && (
          <Link to="/jobs/new" search={{ project }} className="button primary">
            New job
          </Link>
        )}
      </header>
      <main ref={main} tabIndex={-1}>
        <Loaded query={useQuery(meQuery)}>
          {() =>
            reads || (isIn && ["/settings", "/workers"].includes(pathname)) ? (
              <Outlet />
            ) : isIn ? (
              <NoRole />
            ) : (
              <SignIn />
            )
          }
        </Loaded>
      </main>
    </>
  );
}

function NoRole() {
  return (
    <Empty title="You are in no project yet">
      <p className="muted">Ask a project's manager, or an administrator, to give you a role under Settings.</p>
    </Empty>
  );
}
