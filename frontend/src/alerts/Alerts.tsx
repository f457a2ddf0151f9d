import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { useState } from "react";
import { api, dataOf } from "../api/client";
import type { Schemas } from "../api/schemas";
import { useChange, useProjects } from "../settings/changes";
import { Dialog } from "../ui/Dialog";
import { counted, dateTime } from "../ui/format";
import { Empty, ErrorNotice, Loaded, Status } from "../ui/states";
import { DestinationDialog, KINDS } from "./DestinationDialog";

type Destination = Schemas["Destination"];

const route = getRouteApi("/settings");
const TESTING_POLL_MS = 500;
const POLL_MS = 5000;

export function Alerts() {
  const projects = useProjects("manage");
  const { project: chosen } = route.useSearch();
  const navigate = route.useNavigate();
  const project = projects?.find((name) => name === chosen) ?? projects?.[0];
  const show = (name: string) => void navigate({ search: { view: "alerts", project: name }, replace: true });
  if (!projects) return null;
  if (!project) return <Empty title="No projects yet" />;
  return <Destinations project={project} projects={projects} onProject={show} />;
}

function Destinations(props: { project: string; projects: string[]; onProject: (name: string) => void }) {
  const { project, projects, onProject } = props;
  const query = { project };
  const destinations = useQuery({
    queryKey: ["destinations", project],
    queryFn: () => dataOf(api.GET("/api/v1/destinations", { params: { query } })),
    refetchInterval: ({ state }) => (state.data?.items.some((one) => one.is_testing) ? TESTING_POLL_MS : POLL_MS),
  });
  const [editing, setEditing] = useState<Destination | "new">();
  const [removing, setRemoving] = useState<Destination>();
  const test = useChange((destination_id: string) =>
    api.POST("/api/v1/destinations/{destination_id}/test", { params: { query, path: { destination_id } } }),
  );
  const remove = useChange(
    (destination_id: string) =>
      api.DELETE("/api/v1/destinations/{destination_id}", { params: { query, path: { destination_id } } }),
    () => setRemoving(undefined),
  );
  return (
    <>
      <div className="toolbar">
        <select aria-label="Project" value={project} onChange={({ target }) => onProject(target.value)}>
          {projects.map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
        <p className="muted grow">
          Each new regression, watched job that slows or stalls, and failed job sends one message.
        </p>
        <button onClick={() => setEditing("new")}>Add destination</button>
      </div>
      <ErrorNotice error={test.error} />
      <Loaded query={destinations}>
        {({ items }) =>
          items.length ? (
            <div className="panel scroll">
              <table>
                <thead>
                  <tr>
                    <th>Destination</th>
                    <th>Kind</th>
                    <th>Last delivery</th>
                    <th>When</th>
                    <th>Waiting</th>
                    <td />
                  </tr>
                </thead>
                <tbody>
                  {items.map((one) => (
                    <tr key={one.id}>
                      <td className="clip strong" title={one.name}>
                        {one.name}
                      </td>
                      <td>{KINDS[one.kind]}</td>
                      <td className="delivery" aria-live="polite">
                        <LastDelivery destination={one} />
                      </td>
                      <td className="muted">{one.last_delivery && dateTime(one.last_delivery.at)}</td>
                      <td className="muted">{one.waiting ? counted(one.waiting, "message") : "none"}</td>
                      <td className="actions">
                        <button disabled={one.is_testing || one.needs_address} onClick={() => test.mutate(one.id)}>
                          Send a test
                        </button>{" "}
                        <button onClick={() => setEditing(one)}>Change</button>{" "}
                        <button onClick={() => setRemoving(one)}>Remove</button>
                      </td>
                    </tr>
                  ))}
                </tbody>
              </table>
            </div>
          ) : (
            <Empty title="No destinations yet">
              <p className="muted">Add a Slack channel, a mail address or a webhook.</p>
            </Empty>
          )
        }
      </Loaded>
      {editing && (
        <DestinationDialog
          project={project}
          replaced={editing === "new" ? undefined : editing}
          allowedHosts={destinations.data?.allowed_hosts}
          onClose={() => setEditing(undefined)}
        />
      )}
      {removing && (
        <Dialog
          title="Remove this destination?"
          onClose={() => setRemoving(undefined)}
          onSubmit={() => remove.mutate(removing.id)}
          action={<button className="danger">Remove destination</button>}
        >
          <p>
            <b>{removing.name}</b> gets no more alerts, and its address is erased.
          </p>
          <ErrorNotice error={remove.error} />
        </Dialog>
      )}
    </>
  );
}

function LastDelivery({ destination }: { destination: Destination }) {
  const last = destination.last_delivery;
  if (destination.is_testing) return <Status status="sending" />;
  if (destination.needs_address)
    return (
      <>
        <Status status="needs_address" />
        <div>It was restored from a backup, which holds no addresses. Choose Change to enter it again.</div>
      </>
    );
  if (!last) return <span className="muted">none yet</span>;
  return (
    <>
      <Status status={last.status} /> <span className="muted">{last.title}</span>
      {last.reason && (
        <div>
          {last.reason}
          {last.status === "unconfirmed" && " It may have the message, so that is not sent again."}
        </div>
      )}
    </>
  );
}
