import { useMutation, useQuery } from "@tanstack/react-query";
import { useNavigate } from "@tanstack/react-router";
import { type ChangeEvent, useEffect, useState } from "react";
import { join } from "shlex";
import { api, ApiError, dataOf } from "../api/client";
import { isActive, jobQuery, queryClient, runQuery, workersQuery } from "../api/queries";
import { useRun } from "../report/RunContext";
import { Facts } from "../ui/Facts";
import { Field, textOf } from "../ui/Field";
import { Form } from "../ui/Form";
import { counted } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Section } from "../ui/Section";
import { ErrorNotice } from "../ui/states";
import type { Draft } from "./draft";
import { Environment, variablesIn } from "./Environment";
import { comparedRuns, JobProgress } from "./JobProgress";
import type { Plan } from "./offer";
import { Secrets, secretsIn } from "./Secrets";

interface Props {
  plan: Plan;
  draft: Draft;
  onChange: (changes: Partial<Draft>) => void;
}

export function RerunForm({ plan, draft, onChange }: Props) {
  const { run } = useRun();
  const navigate = useNavigate();
  const pools = [...new Set(useQuery(workersQuery).data?.map(({ pool = "default" }) => pool))];
  const submit = useMutation({
    mutationFn: async (form: FormData) => {
      const body = {
        project: plan.project,
        files: draft.files,
        env: variablesIn(form, plan.env_names),
        secrets: secretsIn(form, plan.secrets),
        repeats: Number(textOf(form, "repeats")) || null,
        name: textOf(form, "name"),
        pool: textOf(form, "pool"),
      };
      const params = { path: { run_id: run.id } };
      const { id } = await dataOf(api.POST("/api/v1/runs/{run_id}/rerun", { params, body }));
      onChange({ jobId: id });
      return id;
    },
    // The server refuses the rerun if the run has moved to another project. Refetching shows that project in the form.
    onError: () => queryClient.invalidateQueries({ queryKey: runQuery(run.id).queryKey }),
  });
  const followed = useQuery({ ...jobQuery(draft.jobId ?? ""), enabled: Boolean(draft.jobId) });
  const isDeleted = followed.error instanceof ApiError && followed.error.status === 404;
  const job = isDeleted ? undefined : followed.data?.job;
  const isBusy = submit.isPending || followed.isLoading || Boolean(job && isActive(job));
  const runs = job && comparedRuns(job);
  // The comparison opens only for a job that was started or seen running here. A user who returns later wants to edit.
  const isAwaited = [submit.data, useLastDefined(job && isActive(job) ? job.id : undefined)].includes(job?.id);
  useEffect(() => {
    if (runs && isAwaited) void navigate({ to: "/compare", search: { runs } });
  }, [runs, isAwaited, navigate]);
  const edited = Object.keys(draft.files);
  const environment = <Environment erased={plan.env_names} typed={draft.env} onChange={(env) => onChange({ env })} />;
  const option = (name: string, usual: string | number | null) => ({
    name,
    defaultValue: draft.options?.[name] ?? usual ?? "",
    onChange: ({ target }: ChangeEvent<HTMLInputElement>) =>
      onChange({ options: { ...draft.options, [name]: target.value } }),
  });

  return (
    <>
      <Panel title="Rerun">
        <Form className="padded stack" onSubmit={submit.mutate}>
          <Facts
            facts={[
              ["Project", <b>{plan.project}</b>],
              ["Command", <code>{join(plan.command)}</code>],
              ["Code", codeOf(plan)],
              ["Interpreter", plan.python ? <code>{plan.python}</code> : "the worker's"],
              ["Edited", edited.length ? <code>{edited.join(", ")}</code> : "nothing yet"],
            ]}
          />
          {plan.code_from === "run_file" && (
            <p className="notice">
              A run file holds only the source files that its lines point to, and no data, variables or step counts. If
              the script needs more, send its folder with <code>backspan submit --folder</code> and edit that run.
            </p>
          )}
          <Secrets labels={plan.secrets} />
          {plan.env_names.length > 0 && environment}
          <Section title="Options" startsOpen={Boolean(draft.options ?? (!plan.env_names.length && draft.env))}>
            <div className="stack">
              <Field label="Run name" {...option("name", plan.name)} required />
              <div className="pair">
                <Field
                  label="Processes of each"
                  type="number"
                  min={1}
                  max={100}
                  {...option("repeats", plan.repeats)}
                  placeholder="until it is decided"
                />
                <Field label="Pool" suggestions={pools} {...option("pool", plan.pool)} required />
              </div>
              {plan.env_names.length === 0 && environment}
            </div>
          </Section>
          <ErrorNotice error={submit.error} />
          <button className="primary" disabled={isBusy}>
            Rerun and compare
          </button>
          <p className="muted">
            The original runs again, in turns with your edit, so that the machine's drift cancels.
          </p>
        </Form>
      </Panel>
      {!isDeleted && <ErrorNotice error={followed.error} />}
      {!isDeleted && followed.data && (
        <JobProgress key={followed.data.job.id} job={followed.data.job} log={followed.data.text} />
      )}
    </>
  );
}

/** Return the most recent value that was not undefined. */
function useLastDefined(value: string | undefined): string | undefined {
  const [seen, setSeen] = useState(value);
  if (value !== undefined && value !== seen) setSeen(value);
  return seen;
}

function codeOf({ code_from, git_commit, files }: Plan): string {
  if (code_from === "git") return `commit ${git_commit?.slice(0, 8)} of the job's repository`;
  return code_from === "job" ? "the files of the run's job" : `${counted(files.length, "file")} from the run file`;
}
