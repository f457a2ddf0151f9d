import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, dataOf } from "../api/client";
import type { Schemas } from "../api/schemas";
import { usePermissions } from "../shell/permissions";
import { Confirm } from "../ui/Confirm";
import { Dialog } from "../ui/Dialog";
import { Field, textOf } from "../ui/Field";
import { Empty, ErrorNotice, Loaded } from "../ui/states";
import { useChange } from "./changes";
import { usersQuery } from "./Users";

type Role = Schemas["Member"]["role"];
/** With no role, the user leaves the project. */
type Change = { user: string; role?: Role };

const ROLES: Record<Role, string> = {
  viewer: "See runs and jobs",
  contributor: "See, upload, edit and delete runs",
  developer: "As a contributor, and run code on the workers",
  manager: "As a developer, and manage the project, its roles and its alerts",
};

const send = (project: string, { user, role }: Change) =>
  role
    ? api.PUT("/api/v1/members", { params: { query: { project } }, body: { user, role } })
    : api.DELETE("/api/v1/members", { params: { query: { project, user } } });

export function Members({ project }: { project: string }) {
  const members = useQuery({
    queryKey: ["members", project],
    queryFn: () => dataOf(api.GET("/api/v1/members", { params: { query: { project } } })),
  });
  const [asked, setAsked] = useState<Change>();
  return (
    <>
      <Loaded query={members}>
        {(items) =>
          items.length ? (
            <div className="panel scroll">
              <table className="list">
                <thead>
                  <tr>
                    <th>Member</th>
                    <th>Role</th>
                    <th>May</th>
                    <td />
                  </tr>
                </thead>
                <tbody>
                  {items.map(({ user, role }) => (
                    <tr key={user}>
                      <td className="title strong">{user}</td>
                      <td>
                        <select
                          aria-label={`Role of ${user}`}
                          value={role}
                          onChange={({ target }) => setAsked({ user, role: target.value as Role })}
                        >
                          {Object.keys(ROLES).map((one) => (
                            <option key={one}>{one}</option>
                          ))}
                        </select>
                      </td>
                      <td className="prose muted">{ROLES[role]}</td>
                      <td className="actions">
                        <button onClick={() => setAsked({ user })}>Remove</button>
                      </td>
                    </tr>
                  ))}
                </tbody>
              </table>
            </div>
          ) : (
            <Empty title="No members yet">
              <p className="muted">Only administrators can see this project.</p>
            </Empty>
          )
        }
      </Loaded>
      {asked && <ConfirmChange project={project} asked={asked} onClose={() => setAsked(undefined)} />}
    </>
  );
}

function ConfirmChange({ project, asked, onClose }: { project: string; asked: Change; onClose: () => void }) {
  const { me, may } = usePermissions();
  const change = useChange(() => send(project, asked), onClose);
  const isOwn = asked.user === me?.name;
  const who = isOwn ? "yourself" : asked.user;
  return (
    <Confirm
      title={asked.role ? `Make ${who} a ${asked.role}?` : `Remove ${who}?`}
      action={asked.role ? "Change role" : "Remove member"}
      change={change}
      onClose={onClose}
    >
      <p>
        This changes what <b>{asked.user}</b> may do in <b>{project}</b>, and what their tokens may do there.
        {isOwn && !may("administer") && " Only another manager or an administrator can undo it."}
      </p>
    </Confirm>
  );
}

export function NewMember({ project, onClose }: { project: string; onClose: () => void }) {
  const users = useQuery({ ...usersQuery, enabled: usePermissions().may("administer") }).data;
  const add = useChange((form: FormData) => {
    const body = { user: textOf(form, "user"), role: textOf(form, "role") as Role };
    return api.POST("/api/v1/members", { params: { query: { project } }, body });
  }, onClose);
  return (
    <Dialog
      title={`Add a member to ${project}`}
      onClose={onClose}
      onSubmit={add.mutate}
      action={<button className="primary">Add</button>}
    >
      <Field label="User" name="user" required suggestions={users?.map(({ name }) => name)} />
      <fieldset className="choices">
        <legend>Role</legend>
        {Object.entries(ROLES).map(([role, meaning]) => (
          <label key={role}>
            <input type="radio" name="role" value={role} defaultChecked={role === "viewer"} />
            <b>{role}</b>
            <span className="muted">{meaning}</span>
          </label>
        ))}
      </fieldset>
      <ErrorNotice error={add.error} />
    </Dialog>
  );
}
