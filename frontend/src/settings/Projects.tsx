import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { type ComponentProps, useState } from "react";
import { api, dataOf } from "../api/client";
import type { Schemas } from "../api/schemas";
import { usePermissions } from "../shell/permissions";
import { Dialog } from "../ui/Dialog";
import { Field, textOf } from "../ui/Field";
import { Empty, Loaded, ErrorNotice } from "../ui/states";
import { useChange, useProjects } from "./changes";
import { usersQuery } from "./Users";

type Role = Schemas["Member"]["role"];

const route = getRouteApi("/settings");
const ROLES: Record<Role, string> = {
  viewer: "See runs and jobs",
  contributor: "See, upload, edit and delete runs",
  developer: "As a contributor, and run code on the workers",
  manager: "As a developer, and give roles and set up alerts",
};

export function Projects() {
  const projects = useProjects("manage");
  const { project: chosen } = route.useSearch();
  const navigate = route.useNavigate();
  const show = (project: string) => void navigate({ search: { view: "projects", project }, replace: true });
  const project = projects?.find((name) => name === chosen) ?? projects?.[0];
  const [adding, setAdding] = useState<"project" | "member">();
  const close = () => setAdding(undefined);
  const add = useChange(async (form: FormData) => {
    await api.POST("/api/v1/projects", { body: { name: textOf(form, "name") } });
    show(textOf(form, "name"));
  }, close);
  return (
    <>
      <div className="toolbar">
        {project && (
          <select aria-label="Project" value={project} onChange={({ target }) => show(target.value)}>
            {projects?.map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        )}
        <span className="grow" />
        {project && <button onClick={() => setAdding("member")}>Add member</button>}
        {usePermissions().may("administer") && <button onClick={() => setAdding("project")}>New project</button>}
      </div>
      {project ? <Members project={project} /> : projects && <Empty title="No projects yet" />}
      {adding === "member" && project && <NewMember project={project} onClose={close} />}
      {adding === "project" && (
        <Dialog
          title="New project"
          onClose={close}
          onSubmit={add.mutate}
          action={<button className="primary">Add project</button>}
        >
          <Field label="Name" name="name" required />
          <ErrorNotice error={add.error} />
        </Dialog>
      )}
    </>
  );
}

const setRole = (project: string, body: Schemas["NewMember"]) =>
  api.PUT("/api/v1/members", { params: { query: { project } }, body });

function Members({ project }: { project: string }) {
  const members = useQuery({
    queryKey: ["members", project],
    queryFn: () => dataOf(api.GET("/api/v1/members", { params: { query: { project } } })),
  });
  const change = useChange(({ user, role }: { user: string; role?: Role }) =>
    role ? setRole(project, { user, role }) : api.DELETE("/api/v1/members", { params: { query: { project, user } } }),
  );
  return (
    <Loaded query={members}>
      {(items) =>
        items.length ? (
          <>
            <ErrorNotice error={change.error} />
            <div className="panel scroll">
              <table>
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
                      <td className="clip wide strong">{user}</td>
                      <td>
                        <RoleChoice
                          aria-label={`Role of ${user}`}
                          value={role}
                          onChange={({ target }) => change.mutate({ user, role: target.value as Role })}
                        />
                      </td>
                      <td className="muted">{ROLES[role]}</td>
                      <td className="actions">
                        <button onClick={() => change.mutate({ user })}>Remove</button>
                      </td>
                    </tr>
                  ))}
                </tbody>
              </table>
            </div>
          </>
        ) : (
          <Empty title="No members yet">
            <p className="muted">Only administrators can see this project.</p>
          </Empty>
        )
      }
    </Loaded>
  );
}

function RoleChoice(props: ComponentProps<"select">) {
  return (
    <select {...props}>
      {Object.keys(ROLES).map((role) => (
        <option key={role}>{role}</option>
      ))}
    </select>
  );
}

function NewMember({ project, onClose }: { project: string; onClose: () => void }) {
  const users = useQuery({ ...usersQuery, enabled: usePermissions().may("administer") }).data;
  const add = useChange(
    (form: FormData) => setRole(project, { user: textOf(form, "user"), role: textOf(form, "role") as Role }),
    onClose,
  );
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
