import { useMutation, useQuery } from "@tanstack/react-query";
import { Link, useNavigate } from "@tanstack/react-router";
import { useState } from "react";
import { createPortal } from "react-dom";
import { api, dataOf } from "../api/client";
import type { Schemas } from "../api/schemas";
import { Environment, variablesIn } from "../rerun/Environment";
import { Secrets, secretsIn } from "../rerun/Secrets";
import { usePermissions } from "../shell/permissions";
import { Dialog } from "../ui/Dialog";
import { ErrorNotice } from "../ui/states";

interface Props {
  project: string;
  goodRunId: string;
  badRunId: string;
}

/** Start a job that bisects the commits between two runs. Shows nothing where the user or the runs do not allow one. */
export function BisectButton({ project, goodRunId, badRunId }: Props) {
  const navigate = useNavigate();
  const allowed = usePermissions().may("submit", project);
  const path = { run_id: badRunId };
  const offer = useQuery({
    queryKey: ["bisect", goodRunId, badRunId],
    queryFn: () =>
      dataOf(api.GET("/api/v1/runs/{run_id}/bisect", { params: { path, query: { good_run_id: goodRunId } } })),
    enabled: allowed,
    // The offer names the job that a click has started since, so it must not outlive the page.
    gcTime: 0,
  });
  const submit = useMutation({
    mutationFn: ({ plan, form }: { plan: Schemas["BisectPlan"]; form?: FormData }) => {
      const given = form && { env: variablesIn(form, plan.env_names), secrets: secretsIn(form, plan.secrets) };
      const body = { good_run_id: goodRunId, ...given };
      return dataOf(api.POST("/api/v1/runs/{run_id}/bisect", { params: { path }, body }));
    },
    onSuccess: (job) => navigate({ to: "/jobs/$jobId", params: { jobId: job.id } }),
  });
  const [asking, setAsking] = useState(false);
  const plan = offer.data?.plan;
  if (!plan) return null;
  if (plan.job_id)
    return (
      <Link to="/jobs/$jobId" params={{ jobId: plan.job_id }}>
        Open bisect
      </Link>
    );
  const mustAsk = plan.env_names.length + plan.secrets.length > 0;
  return (
    <>
      <button onClick={() => (mustAsk ? setAsking(true) : submit.mutate({ plan }))} disabled={submit.isPending}>
        Bisect
      </button>
      {asking ? (
        // In its place, the dialog would inherit the alignment of a table's cell.
        createPortal(
          <Dialog
            title="Find the first slow commit"
            onClose={() => setAsking(false)}
            onSubmit={(form) => submit.mutate({ plan, form })}
            action={
              <button className="primary" disabled={submit.isPending}>
                Start bisect
              </button>
            }
          >
            <Secrets labels={plan.secrets} />
            {plan.env_names.length > 0 && <Environment erased={plan.env_names} />}
            <ErrorNotice error={submit.error} />
          </Dialog>,
          document.body,
        )
      ) : (
        <ErrorNotice error={submit.error} />
      )}
    </>
  );
}
