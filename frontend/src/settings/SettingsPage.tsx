import { getRouteApi, Link } from "@tanstack/react-router";
import { Alerts } from "../alerts/Alerts";
import { usePermissions } from "../shell/permissions";
import { SignIn } from "../shell/SignIn";
import { Title } from "../ui/states";
import { Password } from "./Password";
import { Projects } from "./Projects";
import { Tokens } from "./Tokens";
import { Users } from "./Users";

const route = getRouteApi("/settings");

export function SettingsPage() {
  const { me, may, maySomewhere } = usePermissions();
  const { view } = route.useSearch();
  const views = [
    { key: "tokens", name: "API tokens", View: Tokens, isShown: may("account") },
    { key: "projects", name: "Members and projects", View: Projects, isShown: maySomewhere("manage") },
    { key: "alerts", name: "Alerts", View: Alerts, isShown: maySomewhere("manage") },
    { key: "users", name: "Users", View: Users, isShown: may("administer") },
    { key: "password", name: "Password", View: Password, isShown: me?.via === "session" },
  ].filter(({ isShown }) => isShown);
  const current = views.find(({ key }) => key === view) ?? views[0];
  if (!current) return <SignIn />;
  return (
    <>
      <Title>{current.name}</Title>
      <h1>Settings</h1>
      <nav className="tabs ruled" aria-label="Settings">
        {views.map(({ key, name }) => (
          <Link
            key={key}
            to="/settings"
            search={{ view: key }}
            className={key === current.key ? "current" : ""}
            activeProps={{}}
          >
            {name}
          </Link>
        ))}
      </nav>
      {me?.is_open && (
        <p className="notice">
          Anyone on the server's machine can read, upload and edit every project, whatever their role. Start it without{" "}
          <code>--no-require-login</code> to change that.
        </p>
      )}
      <current.View />
    </>
  );
}
