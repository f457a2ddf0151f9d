import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { useState } from "react";
import { api, dataOf } from "../api/client";
import type { Schemas } from "../api/schemas";
import { useChange, useManagedProject } from "../settings/changes";
import { NoProject } from "../settings/NoProject";
import { Confirm } from "../ui/Confirm";
import { counted, dateTime } from "../ui/format";
import { Empty, ErrorNotice, Loaded, Status } from "../ui/states";
import { DestinationDialog, KINDS } from "./DestinationDialog";

type Destination = Schemas["Destination"];

const route = getRouteApi("/settings");
const TESTING_POLL_MS = 500;
const POLL_MS = 5000;

export function Alerts() {
  const { project: chosen } = route.useSearch();
  const navigate = route.useNavigate();
  const { projects, project, isLoading } = useManagedProject(chosen);
  const show = (name: string) => void navigate({ search: { view: "alerts", project: name }, replace: true });
  if (!projects || isLoading) return null;
  if (!project) return <NoProject named={chosen} view="alerts" />;
  return <Destinations key={project} project={project} projects={projects} onProject={show} />;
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
        <p className="muted grow explains">
          Each new regression, watched job that slows or stalls, and failed job sends one message.
        </p>
        <button onClick={() => setEditing("new")}>Add destination</button>
      </div>
      <ErrorNotice error={test.error} />
      <Loaded query={destinations}>
        {({ items }) =>
          items.length ? (
            <div className="panel scroll">
              <table className="list">
                <thead>
                  <tr>
                    <th>Destination</th>
                    <th>Last delivery</th>
                    <th className="from-900">When</th>
                    <th>Waiting</th>
                    <td />
                  </tr>
                </thead>
                <tbody>
                  {items.map((one) => (
                    <tr key={one.id}>
                      <td className="title strong">
                        {one.name}
                        <small>{KINDS[one.kind]}</small>
                      </td>
                      <td className="prose delivery" aria-live="polite">
                        <LastDelivery destination={one} />
                      </td>
                      <td className="from-900 muted">{one.last_delivery && dateTime(one.last_delivery.at)}</td>
                      <td className="muted" data-label="waiting">
                        {one.waiting ? counted(one.waiting, "message") : "none"}
                      </td>
                      <td className="actions">
                        <button
                          disabled={test.isPending || one.is_testing || one.needs_address}
                          onClick={() => test.mutate(one.id)}
                        >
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
      {removing && <Remove project={project} destination={removing} onClose={() => setRemoving(undefined)} />}
    </>
  );
}

function Remove({ project, destination, onClose }: { project: string; destination: Destination; onClose: () => void }) {
  const params = { query: { project }, path: { destination_id: destination.id } };
  const remove = useChange(() => api.DELETE("/api/v1/destinations/{destination_id}", { params }), onClose);
  return (
    <Confirm title="Remove this destination?" action="Remove destination" change={remove} onClose={onClose}>
      <p>
        <b>{destination.name}</b> gets no more alerts, and its address is erased.
      </p>
    </Confirm>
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
