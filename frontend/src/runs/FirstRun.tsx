import { Link } from "@tanstack/react-router";
import { join } from "shlex";
import { SERVER } from "../api/prefix";
import { useDestinations } from "../shell/destination";
import { usePermissions } from "../shell/permissions";
import { Empty } from "../ui/states";

export function FirstRun() {
  const { me, maySomewhere } = usePermissions();
  const { preselected } = useDestinations("push");
  if (!maySomewhere("push")) return <Empty title="Your projects have no runs yet" />;
  const project = preselected ?? "PROJECT";
  const server = join(["--server", SERVER, "--project", project]);
  const query = new URLSearchParams({ project, name: "first" });
  // The token is piped to curl, because `ps` would show an argument to every user of the machine.
  const curl = me?.is_open ? "curl" : 'echo "Authorization: Bearer $BACKSPAN_TOKEN" |\n  curl -H @-';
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
            Drop a run file, a torch.profiler trace, a memory snapshot or a Julia profile anywhere on this page, or send
            it from a cluster.
          </p>
          <pre>{`${curl} --data-binary @trace.json.gz \\\n  "${SERVER}/api/v1/runs?${query}"`}</pre>
        </section>
        {!preselected && (
          <p className="muted">
            Put the name of a project in place of <code>PROJECT</code>.
          </p>
        )}
        {!me?.is_open && (
          <section className="panel padded stack">
            <h3>Give the commands a token</h3>
            <TokenHint isOwner={me?.via === "owner"} />
          </section>
        )}
      </div>
    </Empty>
  );
}

function TokenHint({ isOwner }: { isOwner: boolean }) {
  if (!isOwner)
    return (
      <p>
        Both commands take a token from <code>BACKSPAN_TOKEN</code>. Make one with the push scope under{" "}
        <Link to="/settings">Settings</Link>.
      </p>
    );
  return (
    <>
      <p>
        On the server's machine <code>backspan</code> finds your token by itself. For curl, or on another machine, set{" "}
        <code>BACKSPAN_TOKEN</code> to the token in your link, which the server keeps in a file:
      </p>
      <pre>{"export BACKSPAN_TOKEN=$(cat ${XDG_CONFIG_HOME:-~/.config}/backspan/token)"}</pre>
    </>
  );
}
