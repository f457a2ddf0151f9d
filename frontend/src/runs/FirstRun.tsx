import { Link } from "@tanstack/react-router";
import { join } from "shlex";
import { SERVER } from "../api/prefix";
import { useRights } from "../shell/rights";
import { Empty } from "../ui/states";

export function FirstRun() {
  const { me, maySomewhere, projects } = useRights();
  if (!maySomewhere("push")) return <Empty title="Your projects have no runs yet" />;
  const project = me?.everywhere.includes("push") ? undefined : projects("push")[0];
  const server =
    join(["--server", SERVER, ...(project ? ["--project", project] : [])]) + (me?.is_open ? "" : " --token TOKEN");
  const query = new URLSearchParams({ ...(project && { project }), name: "first" });
  const header = me?.is_open ? "" : '  -H "Authorization: Bearer TOKEN" \\\n';
  return (
    <Empty title="No runs yet">
      <p className="muted">A run shows which line of a training script makes its gradient expensive.</p>
      <div className="ways">
        <section className="panel padded stack">
          <h3>Try an example</h3>
          <p>Pick a bundled script, or paste your own, and the worker profiles it in a few seconds.</p>
          <Link to="/jobs/new" className="button primary">
            Submit a job
          </Link>
        </section>
        <section className="panel padded stack">
          <h3>Profile your script</h3>
          <p>It needs no changes, and is stopped once enough steps are recorded.</p>
          <pre>{`backspan run --out my.backspan train.py\nbackspan push ${server} my.backspan`}</pre>
        </section>
        <section className="panel padded stack">
          <h3>Upload a trace</h3>
          <p>
            Drop a run file, a torch.profiler trace or a Julia profile anywhere on this page, or send it from a cluster.
          </p>
          <pre>{`curl --data-binary @trace.json.gz \\\n${header}  "${SERVER}/api/v1/runs?${query}"`}</pre>
        </section>
      </div>
    </Empty>
  );
}
