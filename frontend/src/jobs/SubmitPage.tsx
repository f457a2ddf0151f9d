import { useMutation, useQuery } from "@tanstack/react-query";
import { useNavigate, useSearch } from "@tanstack/react-router";
import { type ChangeEvent, useEffect, useRef, useState } from "react";
import { api, dataOf } from "../api/client";
import { examplesQuery, workersQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { ProjectField } from "../shell/ProjectField";
import { Confirm } from "../ui/Confirm";
import { usePermissions } from "../shell/permissions";
import { TokenForm } from "../shell/TokenForm";
import { Field, textOf, Checkbox } from "../ui/Field";
import { Form } from "../ui/Form";
import { tellFailure } from "../ui/notices";
import { Section } from "../ui/Section";
import { Empty, Loaded, ErrorNotice, Title } from "../ui/states";
import {
  type Draft,
  emptiedLabels,
  firstDraft,
  gateOf,
  jobOf,
  keepDraft,
  type TextField,
  withExample,
  withFile,
  withScript,
} from "./draft";
import { Editor } from "./Editor";
import { GateFields } from "./GateFields";

export function SubmitPage() {
  const { me, maySomewhere } = usePermissions();
  const allowed = maySomewhere("submit");
  return (
    <>
      <Title>New job</Title>
      {me?.via === "nobody" && <TokenForm reason="A job runs code, so it needs the owner's token." />}
      {me?.via !== "nobody" && !allowed && (
        <p className="notice">A job runs code, so it needs the developer role in its project.</p>
      )}
      <Loaded query={useQuery(examplesQuery)}>{(examples) => <JobForm examples={examples} allowed={allowed} />}</Loaded>
    </>
  );
}

function JobForm({ examples, allowed }: { examples: Schemas["Example"][]; allowed: boolean }) {
  const navigate = useNavigate();
  const picker = useRef<HTMLInputElement>(null);
  const { project } = useSearch({ from: "/jobs/new" });
  const pools = [...new Set(useQuery(workersQuery).data?.map(({ pool = "default" }) => pool))];
  const [first] = useState(() => firstDraft(examples[0]));
  const [draft, setDraft] = useState(first);
  useEffect(() => {
    if (draft !== first) keepDraft(draft);
  }, [draft, first]);
  const submit = useMutation({
    mutationFn: (form: FormData) => dataOf(api.POST("/api/v1/jobs", { body: jobOf(draft, textOf(form, "project")) })),
    onSuccess: async (job) => {
      // Back then returns to the form with its project.
      await navigate({ to: "/jobs/new", search: { project: job.project }, replace: true });
      await navigate({ to: "/jobs/$jobId", params: { jobId: job.id } });
    },
  });
  const change = (changes: Partial<Draft>) => setDraft((before) => ({ ...before, ...changes }));
  const bind = (key: TextField) => ({
    value: draft[key],
    onChange: (event: ChangeEvent<{ value: string }>) => change({ [key]: event.target.value }),
  });
  const [offered, setOffered] = useState<Schemas["Example"]>();
  const isOwnScript = draft.script.trim() !== "" && !examples.some(({ script }) => script === draft.script);
  const take = (example: Schemas["Example"]) => {
    setDraft(withExample(draft, example));
    setOffered(undefined);
  };
  const isBench = draft.kind === "bench";
  const emptied = emptiedLabels(draft);
  async function open(file?: File) {
    if (!file) return;
    const script = await file.text();
    setDraft((before) => withFile(before, file.name, script));
  }

  return (
    <>
      <div className="toolbar">
        <h1 className="grow">New job</h1>
        <span className="muted">Start from</span>
        {examples.map((example) => (
          <button key={example.name} onClick={() => (isOwnScript ? setOffered : take)(example)}>
            {example.title}
          </button>
        ))}
        <button onClick={() => picker.current?.click()}>A file…</button>
        <input
          ref={picker}
          type="file"
          accept=".py,.jl"
          hidden
          onChange={({ target }) => {
            open(target.files?.[0]).catch((error: Error) => tellFailure(`The file cannot be read. ${error.message}`));
            target.value = "";
          }}
        />
      </div>
      {offered && (
        <Confirm
          title="Replace your script?"
          action="Replace it"
          change={{ mutate: () => take(offered), error: null, isPending: false }}
          onClose={() => setOffered(undefined)}
        >
          <p>The example takes the place of your script and its arguments.</p>
        </Confirm>
      )}
      <div className="submit">
        <div className="panel">
          {draft.gitUrl.trim() ? (
            <Empty title="The worker takes the code from the repository" />
          ) : (
            <Editor
              text={draft.script}
              file={draft.target}
              onChange={(script) => setDraft((before) => withScript(before, script, examples))}
            />
          )}
        </div>
        <Form className="panel padded stack" onSubmit={submit.mutate}>
          {emptied.length > 0 && (
            <p className="notice" role="status">
              Fields that may hold secrets are not kept when the page reloads. Fill these in again: {emptied.join(", ")}
              .
            </p>
          )}
          <label className="field">
            What to do
            <select {...bind("kind")}>
              <option value="profile">Profile a script</option>
              <option value="bench">Time a gradient's strategies</option>
            </select>
          </label>
          <Field label={isBench ? "FILE:FUNCTION" : "File name, or FILE:FUNCTION"} required {...bind("target")} />
          {isBench && (
            <>
              <Field label="Size argument to sweep" placeholder="n, or n=64..4096" {...bind("sweep")} />
              <div className="pair">
                <Field label="Leave out" placeholder="compile, bf16" {...bind("skip")} />
                <Field label="Budget (s)" type="number" min={10} placeholder="200" {...bind("budget")} />
              </div>
            </>
          )}
          <Field label="Arguments" placeholder="--batch-size 64" {...bind("args")} />
          <label className="field">
            Environment
            <textarea rows={2} placeholder="OMP_NUM_THREADS=1" autoComplete="off" spellCheck={false} {...bind("env")} />
          </label>
          <div className="pair">
            {allowed && <ProjectField key={project} permission="submit" />}
            <Field label={isBench ? "Name" : "Run name"} placeholder="the file's" {...bind("name")} />
            {!isBench && <Field label="Tags" placeholder="a, b" {...bind("tags")} />}
            <Field label="Timeout (s)" type="number" min={1} required {...bind("timeout")} />
            <Field label="Pool" required suggestions={pools} {...bind("pool")} />
            <Field label="GPUs" type="number" min={0} placeholder="1, if there is one" {...bind("gpus")} />
          </div>
          <Section title="Repository and interpreter" startsOpen={Boolean(draft.gitUrl || draft.python)}>
            <div className="stack">
              <Field label="Git URL" placeholder="instead of the editor's script" {...bind("gitUrl")} />
              <Field label="Branch, tag or commit" placeholder="HEAD" {...bind("revision")} />
              <Field label="Interpreter on the worker" placeholder="the worker's" {...bind("python")} />
            </div>
          </Section>
          {draft.gitUrl.trim() && !isBench && <GateFields draft={draft} change={change} />}
          {!isBench && (
            <>
              <Section title="Steps and lines">
                <div className="pair">
                  <Field label="Warm-up" type="number" min={0} placeholder="3" {...bind("warmup")} />
                  <Field label="With no profiler" type="number" min={0} placeholder="5" {...bind("baseline")} />
                  <Field label="Profiled" type="number" min={1} placeholder="5" {...bind("steps")} />
                  <Field label="Traced for lines" type="number" min={1} placeholder="2" {...bind("detail")} />
                  <label className="field">
                    A step ends at
                    <select {...bind("stepOn")}>
                      <option value="">automatic</option>
                      {["optimizer", "backward", "loader", "module", "replay"].map((kind) => (
                        <option key={kind}>{kind}</option>
                      ))}
                    </select>
                  </label>
                  <label className="field">
                    Recording
                    <select {...bind("recording")}>
                      <option value="auto">automatic</option>
                      <option>full</option>
                      <option>light</option>
                    </select>
                  </label>
                  <Field label="Wait for a step (s)" type="number" min={1} placeholder="30" {...bind("patience")} />
                  <Field label="Packages whose lines count" placeholder="all; or timm, or none" {...bind("packages")} />
                  <Field label="Modules to checkpoint" placeholder="none; or model.blocks.*" {...bind("checkpoint")} />
                  <Field label="Seed" type="number" min={0} placeholder="0" {...bind("seed")} />
                </div>
                <Checkbox
                  label="Charge compiled kernels to their lines"
                  checked={draft.compiledLines}
                  onChange={(compiledLines) => change({ compiledLines })}
                >
                  <code>torch.compile</code> then does not use its cached graphs.
                </Checkbox>
              </Section>
              <Section title="Repeats and comparison" startsOpen={Boolean(draft.repeats || draft.against)}>
                <div className="stack">
                  <Field
                    label="Fresh processes"
                    type="number"
                    min={1}
                    max={100}
                    placeholder={draft.against || gateOf(draft) ? "until it is decided" : "1"}
                    {...bind("repeats")}
                  />
                  <Field label="In turns with this base" placeholder={`${draft.target} --old`} {...bind("against")} />
                </div>
              </Section>
              <Section title="Source and clean-up" startsOpen={!draft.keepSource || draft.runExitHandlers}>
                <div className="stack">
                  <Checkbox
                    label="Keep the source in the run"
                    checked={draft.keepSource}
                    onChange={(keepSource) => change({ keepSource })}
                  >
                    Without it, the run names files and lines but holds none of their text.
                  </Checkbox>
                  <Checkbox
                    label="Run the script's exit handlers"
                    checked={draft.runExitHandlers}
                    onChange={(runExitHandlers) => change({ runExitHandlers })}
                  >
                    The stopped script then runs its <code>finally</code> blocks and exit handlers to their end, so it
                    may overwrite a checkpoint.
                  </Checkbox>
                </div>
              </Section>
            </>
          )}
          <ErrorNotice error={submit.error} />
          <button className="primary" disabled={!allowed || submit.isPending}>
            Submit job
          </button>
          <p className="muted">
            {isBench
              ? "FUNCTION returns a function and the tuple of arguments to differentiate it by."
              : "The script needs no changes, and is stopped once enough steps are recorded."}{" "}
            To send a whole folder, use{" "}
            <code>backspan submit --folder . {isBench ? "--bench FILE:FUNCTION" : "train.py"}</code>.
          </p>
        </Form>
      </div>
    </>
  );
}
