import { useMutation } from "@tanstack/react-query";
import { useNavigate } from "@tanstack/react-router";
import { useState } from "react";
import { api } from "../api/client";
import { queryClient } from "../api/queries";
import { ProjectLink } from "../history/links";
import { usePermissions } from "../shell/permissions";
import { Dialog } from "../ui/Dialog";
import { count } from "../ui/format";
import { ErrorNotice, Status } from "../ui/states";
import { isLive, type Watch } from "./queries";

export function Heading({ watch }: { watch: Watch }) {
  const { project, summary, pending } = watch;
  const inPath = { params: { path: { watch_id: watch.id } } };
  const navigate = useNavigate();
  const capture = useMutation({
    mutationFn: () => api.POST("/api/v1/watches/{watch_id}/captures", inPath),
    onSettled: () => queryClient.invalidateQueries({ queryKey: ["watch", watch.id] }),
  });
  const remove = useMutation({
    mutationFn: () => api.DELETE("/api/v1/watches/{watch_id}", inPath),
    onSuccess: () => navigate({ to: "/watches", replace: true }),
  });
  const [deleting, setDeleting] = useState(false);
  const { may } = usePermissions();
  const runs = summary.ranks.some(({ state }) => isLive(state));
  const isCapturing = summary.captures.some(({ is_running }) => is_running);
  const awaited = pending && (pending.step === null ? "the next step" : `step ${count(pending.step)}`);
  return (
    <>
      <div className="toolbar">
        <h1 className="page-name">
          <ProjectLink name={project} className="muted" />
          <span className="muted"> / </span>
          {summary.name}
        </h1>
        <span className="grow" role="status">
          <Status status={summary.state} />
        </span>
        {runs && may("push", project) && (
          <button
            className="primary"
            onClick={() => capture.mutate()}
            disabled={capture.isPending || isCapturing || pending !== null}
          >
            {isCapturing ? "Capturing…" : awaited ? `Waiting for ${awaited}…` : "Capture now"}
          </button>
        )}
        {!runs && may("edit", project) && <button onClick={() => setDeleting(true)}>Delete</button>}
      </div>
      <ErrorNotice error={capture.error} />
      {deleting && (
        <Dialog
          title="Delete this watched job?"
          onClose={() => setDeleting(false)}
          onSubmit={() => remove.mutate()}
          action={<button className="danger">Delete watched job</button>}
        >
          <p>Its steps and findings will be gone for good. Its captures stay, as runs.</p>
          <ErrorNotice error={remove.error} />
        </Dialog>
      )}
    </>
  );
}
