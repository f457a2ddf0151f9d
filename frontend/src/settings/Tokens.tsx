import { queryOptions, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { quote } from "shlex";
import { api, dataOf } from "../api/client";
import { SERVER } from "../api/prefix";
import type { Schemas } from "../api/schemas";
import { usePermissions } from "../shell/permissions";
import { Confirm } from "../ui/Confirm";
import { Dialog } from "../ui/Dialog";
import { exactTextOf, Field, textOf } from "../ui/Field";
import { dateTime } from "../ui/format";
import { Empty, Loaded, ErrorNotice } from "../ui/states";
import { useChange, useProjects } from "./changes";
import { WorkersAtStake } from "./WorkersAtStake";

type Token = Schemas["Token"];
type NewlyMade = Schemas["MadeToken"] & Pick<Token, "name" | "project">;

const SCOPES = {
  read: "See runs, jobs and comparisons",
  push: "Upload runs. With read, also edit and delete them",
  submit: "Run code on the workers",
  worker: "Be a worker. It goes with no other scope",
};

export const tokensQuery = queryOptions({ queryKey: ["tokens"], queryFn: () => dataOf(api.GET("/api/v1/tokens")) });

export function Tokens() {
  const tokens = useQuery(tokensQuery);
  const [adding, setAdding] = useState(false);
  const [made, setMade] = useState<NewlyMade[]>([]);
  const [revoking, setRevoking] = useState<Token>();
  return (
    <>
      <div className="toolbar">
        <p className="muted grow explains">
          For the command line, clusters, CI and workers. A token can do no more than its maker.
        </p>
        <button onClick={() => setAdding(true)}>New token</button>
      </div>
      {made.map(({ id, name, project, secret }) => (
        <div key={id} className="notice stack" role="status">
          <b>Copy the token {name} now. It is not shown again.</b>
          <pre>
            {`export BACKSPAN_SERVER=${quote(SERVER)}\n`}
            {project && `export BACKSPAN_PROJECT=${quote(project)}\n`}
            export BACKSPAN_TOKEN=<span className="secret">{secret}</span>
          </pre>
        </div>
      ))}
      <Loaded query={tokens}>
        {(items) =>
          items.length ? (
            <div className="panel scroll">
              <table className="list">
                <thead>
                  <tr>
                    <th>Name</th>
                    <th>Scopes</th>
                    <th>Project</th>
                    <th>Last used</th>
                    <th>Expires</th>
                    <td />
                  </tr>
                </thead>
                <tbody>
                  {items.map((token) => (
                    <tr key={token.id}>
                      <td className="title strong">
                        {token.name}
                        <small>
                          made {dateTime(token.created_at)} by {token.user ?? "the service's owner"}
                        </small>
                      </td>
                      <td>{token.scopes.join(", ")}</td>
                      <td className="clip" data-label="project">
                        {token.project ?? <span className="muted">all</span>}
                      </td>
                      {Object.entries({ "last used": token.last_used_at, expires: token.expires_at }).map(
                        ([label, time]) => (
                          <td key={label} className="muted" data-label={label}>
                            {time ? dateTime(time) : "never"}
                          </td>
                        ),
                      )}
                      <td className="actions">
                        <button onClick={() => setRevoking(token)}>Revoke</button>
                      </td>
                    </tr>
                  ))}
                </tbody>
              </table>
            </div>
          ) : (
            <Empty title="No tokens yet" />
          )
        }
      </Loaded>
      {adding && <NewToken onMade={(one) => setMade((all) => [one, ...all])} onClose={() => setAdding(false)} />}
      {revoking && (
        <Revoke
          token={revoking}
          onRevoked={() => setMade((all) => all.filter(({ id }) => id !== revoking.id))}
          onClose={() => setRevoking(undefined)}
        />
      )}
    </>
  );
}

function Revoke({ token, onRevoked, onClose }: { token: Token; onRevoked: () => void; onClose: () => void }) {
  const revoke = useChange(async () => {
    await api.DELETE("/api/v1/tokens/{token_id}", { params: { path: { token_id: token.id } } });
    onRevoked();
  }, onClose);
  return (
    <Confirm title="Revoke this token?" action="Revoke token" change={revoke} onClose={onClose}>
      <p>
        Whatever uses <b>{token.name}</b> is refused from now on.
      </p>
      <WorkersAtStake tokenIds={[token.id]} />
    </Confirm>
  );
}

function NewToken({ onMade, onClose }: { onMade: (token: NewlyMade) => void; onClose: () => void }) {
  const { maySomewhere } = usePermissions();
  const projects = useProjects("read");
  const offered = (Object.keys(SCOPES) as Token["scopes"]).filter((scope) =>
    maySomewhere(scope === "worker" ? "administer" : scope),
  );
  const add = useChange(
    async (form: FormData) => {
      const scopes = form.getAll("scope") as Token["scopes"];
      if (!scopes.length) throw new Error("Choose at least one scope.");
      const limits = { project: exactTextOf(form, "project") || null, days: Number(textOf(form, "days")) || null };
      const body = { name: textOf(form, "name"), scopes, ...limits };
      return { ...body, ...(await dataOf(api.POST("/api/v1/tokens", { body }))) };
    },
    (token) => {
      onMade(token);
      onClose();
    },
  );
  return (
    <Dialog
      title="New token"
      onClose={onClose}
      onSubmit={add.mutate}
      action={<button className="primary">Make token</button>}
    >
      <Field label="Name" name="name" placeholder="training cluster" required />
      <fieldset className="choices">
        <legend>Scopes</legend>
        {offered.map((scope) => (
          <label key={scope}>
            <input type="checkbox" name="scope" value={scope} />
            <b>{scope}</b>
            <span className="muted">{SCOPES[scope]}</span>
          </label>
        ))}
      </fieldset>
      <div className="pair">
        <label className="field">
          Project
          <select name="project">
            <option value="">all of mine</option>
            {projects?.map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
          </select>
        </label>
        <Field label="Expires after (days)" name="days" type="number" min={1} placeholder="never" />
      </div>
      <ErrorNotice error={add.error} />
    </Dialog>
  );
}
