import { useQuery } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import { ingestServicesQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { dateTime } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Loaded, Status } from "../ui/states";

export function IngestServices() {
  return (
    <Loaded query={useQuery(ingestServicesQuery)}>
      {(services) => (
        <Panel title="Ingest services" aside="They read the uploads and the jobs' results">
          {services.every(({ state }) => state === "offline") && (
            <p className="padded" role="alert">
              <b>No ingest service is online, so no run can be read.</b> Start <code>backspan ingest</code> with the
              server's settings.
            </p>
          )}
          {services.length > 0 && (
            <div className="scroll">
              <table className="list">
                <thead>
                  <tr>
                    <th>Host</th>
                    <th>State</th>
                    <th>Reading</th>
                    <th>Last seen</th>
                  </tr>
                </thead>
                <tbody>
                  {services.map((service) => (
                    <Row key={service.id} service={service} />
                  ))}
                </tbody>
              </table>
            </div>
          )}
        </Panel>
      )}
    </Loaded>
  );
}

function Row({ service }: { service: Schemas["IngestService"] }) {
  const problem = service.state === "offline" ? null : service.problem;
  return (
    <tr>
      <td className="title">
        <b>{service.host}</b> {service.is_local && <span className="muted">in the server</span>}
      </td>
      <td>
        <Status status={problem ? "cut_off" : service.state} />
      </td>
      <td className="prose">
        {problem}
        {service.tasks.map(({ run_id, name, rank }, index) => (
          <div key={index}>
            {run_id ? (
              <Link to="/runs/$runId" params={{ runId: run_id }}>
                {name}
              </Link>
            ) : (
              "Another project's run"
            )}{" "}
            {typeof rank === "number" && <span className="muted">rank {rank}</span>}
          </div>
        ))}
      </td>
      <td className="muted" data-label="last seen">
        {service.state === "offline" ? dateTime(service.seen_at) : "now"}
      </td>
    </tr>
  );
}
