import { queryOptions, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, dataOf } from "../api/client";
import type { Schemas } from "../api/schemas";
import { usePermissions } from "../shell/permissions";
import { Confirm } from "../ui/Confirm";
import { Dialog } from "../ui/Dialog";
import { exactTextOf, Field, textOf } from "../ui/Field";
import { dateTime } from "../ui/format";
import { Empty, Loaded, ErrorNotice } from "../ui/states";
import { useChange } from "./changes";
import { NewPassword } from "./Password";
import { tokensQuery } from "./Tokens";
import { WorkersAtStake } from "./WorkersAtStake";

interface Toggle {
  user: Schemas["User"];
  flag: "is_admin" | "is_active";
}

export const usersQuery = queryOptions({ queryKey: ["users"], queryFn: () => dataOf(api.GET("/api/v1/users")) });

const changeUser = ({ id, ...body }: { id: string } & Schemas["UserChanges"]) =>
  api.PATCH("/api/v1/users/{user_id}", { params: { path: { user_id: id } }, body });

export function Users() {
  const [adding, setAdding] = useState(false);
  const [resetting, setResetting] = useState<Schemas["User"]>();
  const [toggling, setToggling] = useState<Toggle>();
  const { me } = usePermissions();
  const isSelf = ({ name }: Schemas["User"]) => me?.via !== "owner" && name === me?.name;
  return (
    <>
      <div className="toolbar">
        <p className="muted grow explains">
          An administrator can do everything in every project. Others get their roles in each project.
        </p>
        <button onClick={() => setAdding(true)}>New user</button>
      </div>
      <Loaded query={useQuery(usersQuery)}>
        {(users) =>
          users.length ? (
            <div className="panel scroll">
              <table className="list">
                <thead>
                  <tr>
                    <th>Name</th>
                    <th>Administrator</th>
                    <th>Active</th>
                    <th>Signs in by</th>
                    <th>Added</th>
                    <td />
                  </tr>
                </thead>
                <tbody>
                  {users.map((user) => (
                    <tr key={user.id}>
                      <td className="title strong">{user.name}</td>
                      {(["is_admin", "is_active"] as const).map((flag) => (
                        <td key={flag} data-label={flag === "is_admin" ? "administrator" : "active"}>
                          <input
                            type="checkbox"
                            aria-label={`${user.name} is ${flag === "is_admin" ? "an administrator" : "active"}`}
                            checked={user[flag]}
                            disabled={isSelf(user)}
                            title={isSelf(user) ? "Only another administrator can change your own rights" : undefined}
                            onChange={() => setToggling({ user, flag })}
                          />
                        </td>
                      ))}
                      <td data-label="signs in by">{user.has_password ? "password" : "single sign-on"}</td>
                      <td className="muted" data-label="added">
                        {dateTime(user.created_at)}
                      </td>
                      <td className="actions">
                        <button onClick={() => setResetting(user)}>Set password</button>
                      </td>
                    </tr>
                  ))}
                </tbody>
              </table>
            </div>
          ) : (
            <Empty title="No users yet" />
          )
        }
      </Loaded>
      {adding && <NewUser onClose={() => setAdding(false)} />}
      {toggling && <ConfirmToggle {...toggling} onClose={() => setToggling(undefined)} />}
      {resetting && <Reset user={resetting} onClose={() => setResetting(undefined)} />}
    </>
  );
}

/** For each flag, the action and its effect when it is switched on, and when it is switched off. */
const TOGGLES = {
  is_admin: [
    ["Make administrator", "will be able to do everything in every project."],
    ["Remove rights", "will no longer be an administrator. They and their tokens keep only their roles in projects."],
  ],
  is_active: [
    ["Activate", "will be able to sign in again, and their tokens will work again."],
    ["Deactivate", "will be signed out and unable to sign in, and their tokens will stop working."],
  ],
} as const;

function ConfirmToggle({ user, flag, onClose }: Toggle & { onClose: () => void }) {
  const change = useChange(() => changeUser({ id: user.id, [flag]: !user[flag] }), onClose);
  const tokens = useQuery(tokensQuery).data?.filter((token) => token.user === user.name) ?? [];
  const [action, effect] = TOGGLES[flag][user[flag] ? 1 : 0];
  return (
    <Confirm title={`Change the rights of ${user.name}?`} action={action} change={change} onClose={onClose}>
      <p>
        <b>{user.name}</b> {effect}
      </p>
      {user[flag] && <WorkersAtStake tokenIds={tokens.map(({ id }) => id)} />}
    </Confirm>
  );
}

function NewUser({ onClose }: { onClose: () => void }) {
  const add = useChange((form: FormData) => {
    const body = {
      name: textOf(form, "name"),
      password: exactTextOf(form, "new") || null,
      is_admin: form.has("admin"),
    };
    return api.POST("/api/v1/users", { body });
  }, onClose);
  return (
    <Dialog
      title="New user"
      onClose={onClose}
      onSubmit={add.mutate}
      action={<button className="primary">Add user</button>}
    >
      <Field label="Name" name="name" required />
      <NewPassword label="Password" required={false} placeholder="none, for single sign-on" />
      <label className="toolbar">
        <input type="checkbox" name="admin" /> Administrator
      </label>
      <ErrorNotice error={add.error} />
    </Dialog>
  );
}

function Reset({ user, onClose }: { user: Schemas["User"]; onClose: () => void }) {
  const reset = useChange((form: FormData) => changeUser({ id: user.id, password: exactTextOf(form, "new") }), onClose);
  return (
    <Dialog
      title={`Set the password of ${user.name}`}
      onClose={onClose}
      onSubmit={reset.mutate}
      action={<button className="primary">Save</button>}
    >
      <NewPassword label="New password" />
      <p className="muted">This signs them out everywhere. Their tokens keep working.</p>
      <ErrorNotice error={reset.error} />
    </Dialog>
  );
}
