import { useMutation, useQuery } from "@tanstack/react-query";
import { useNavigate } from "@tanstack/react-router";
import { api, dataOf } from "../api/client";
import type { Schemas } from "../api/schemas";
import { useDraft } from "../rerun/draft";
import { Environment, variablesIn } from "../rerun/Environment";
import { Secrets, secretsIn } from "../rerun/Secrets";
import { Field, textOf } from "../ui/Field";
import { Form } from "../ui/Form";
import { Panel, Sentence } from "../ui/Panel";
import { ErrorNotice } from "../ui/states";
import { Editor } from "./Editor";

type Job = Schemas["Job"];

/** Show the script of a job that did not succeed, to be corrected and submitted again. */
export function Resubmit({ job }: { job: Job }) {
  const { data, error } = useQuery({
    queryKey: ["resubmit", job.id],
    queryFn: () => dataOf(api.GET("/api/v1/jobs/{job_id}/resubmit", { params: { path: { job_id: job.id } } })),
  });
  if (data?.plan) return <Workbench job={job} plan={data.plan} />;
  if (!data?.obstacle) return <ErrorNotice error={error} />;
  return (
    <p className="muted">
      It cannot be submitted again here. <Sentence>{data.obstacle}</Sentence>
    </p>
  );
}

function Workbench({ job, plan }: { job: Job; plan: Schemas["JobPlan"] }) {
  const navigate = useNavigate();
  const [draft, change] = useDraft(`job.${job.id}`);
  const edited = draft.files[plan.path];
  const submit = useMutation({
    mutationFn: (form: FormData) => {
      const body = {
        script: edited,
        env: variablesIn(form, plan.env_names),
        secrets: secretsIn(form, plan.secrets),
        timeout_s: Number(textOf(form, "timeout")),
      };
      return dataOf(api.POST("/api/v1/jobs/{job_id}/resubmit", { params: { path: { job_id: job.id } }, body }));
    },
    onSuccess: ({ id }) => navigate({ to: "/jobs/$jobId", params: { jobId: id } }),
  });
  return (
    <div className="resubmit">
      {plan.script !== null && (
        <Panel title={plan.path} aside={edited === undefined ? "You can correct it here" : "Edited"}>
          <Editor
            text={edited ?? plan.script}
            file={plan.path}
            onChange={(text) => change({ files: text === plan.script ? {} : { [plan.path]: text } })}
          />
        </Panel>
      )}
      <Panel title="Try again">
        <Form className="padded stack" onSubmit={submit.mutate}>
          <Secrets labels={plan.secrets} />
          <Environment erased={plan.env_names} typed={draft.env} onChange={(env) => change({ env })} />
          <Field label="Timeout (s)" name="timeout" type="number" step="any" defaultValue={job.timeout_s} required />
          <ErrorNotice error={submit.error} />
          <button className="primary" disabled={submit.isPending}>
            Submit again
          </button>
          <p className="muted">
            The new job has this one's arguments and options
            {job.git_url ? ", and takes the code from the repository again." : ", and its other files."}
          </p>
        </Form>
      </Panel>
    </div>
  );
}
