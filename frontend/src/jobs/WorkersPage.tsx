import { useQuery } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import { SERVER } from "../api/prefix";
import { workersQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { bytes, dateTime } from "../ui/format";
import { Empty, Loaded, Status, Title } from "../ui/states";
import { IngestServices } from "./IngestServices";

type Worker = Schemas["Worker"];

export function WorkersPage() {
  return (
    <>
      <Title>Workers</Title>
      <h1>Workers</h1>
      <Loaded query={useQuery(workersQuery)}>
        {(workers) =>
          workers.length ? (
            <div className="panel scroll">
              <table className="list">
                <thead>
                  <tr>
                    <th>Name</th>
                    <th>State</th>
                    <th>GPUs</th>
                    <th>Running</th>
                    <th className="from-900">Software</th>
                    <th>Last seen</th>
                  </tr>
                </thead>
                <tbody>
                  {workers.map((worker) => (
                    <Row key={worker.id} worker={worker} />
                  ))}
                </tbody>
              </table>
            </div>
          ) : (
            <Empty title="No worker has registered">
              <p className="muted">Jobs wait until one does. On a GPU host, with a token that has the worker scope:</p>
              <pre>{`BACKSPAN_TOKEN=… BACKSPAN_BROKER_URL=rediss://… backspan worker --server ${SERVER}`}</pre>
            </Empty>
          )
        }
      </Loaded>
      <IngestServices />
    </>
  );
}

function Row({ worker }: { worker: Worker }) {
  const { torch, python, cuda, rocm, julia } = worker.versions ?? {};
  const software = [
    torch ? `torch ${torch}` : "no torch",
    cuda && `CUDA ${cuda}`,
    rocm && `ROCm ${rocm}`,
    python && `Python ${python}`,
    julia && `Julia ${julia}`,
  ];
  const problem = worker.state === "offline" ? null : worker.problem;
  return (
    <tr>
      <td className="title" title={`Host: ${worker.host}`}>
        <b>{worker.name}</b>{" "}
        <span className="muted">{worker.is_local ? "in the server" : worker.host !== worker.name && worker.host}</span>
        <small>pool {worker.pool}</small>
      </td>
      <td>
        <Status status={problem ? "cut_off" : worker.state} />
      </td>
      <td className="wrap" data-label="GPUs">
        {gpusOf(worker) || <span className="muted">none</span>}
      </td>
      <td className="prose">
        {problem ?? worker.why_offline}
        {worker.jobs.map((job, index) => (
          <div key={index}>
            {job.id ? (
              <Link to="/jobs/$jobId" params={{ jobId: job.id }}>
                {job.name}
              </Link>
            ) : (
              "Another project's job"
            )}{" "}
            <span className="muted">
              {job.devices.length > 0 && `on GPU ${job.devices.join(", ")} `}
              {job.started_at && `since ${dateTime(job.started_at)}`}
            </span>
          </div>
        ))}
      </td>
      <td className="from-900 muted wrap">{software.filter(Boolean).join(" · ")}</td>
      <td className="muted" data-label="last seen">
        {worker.state === "offline" ? dateTime(worker.seen_at) : "now"}
      </td>
    </tr>
  );
}

function gpusOf({ devices = [] }: Worker): string {
  const kinds = devices.map(({ name, memory_bytes }) => (memory_bytes ? `${name} (${bytes(memory_bytes)})` : name));
  return [...new Set(kinds)].map((kind) => `${kinds.filter((one) => one === kind).length} × ${kind}`).join(", ");
}
