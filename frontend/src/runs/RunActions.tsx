import { useMutation } from "@tanstack/react-query";
import { Link, useNavigate } from "@tanstack/react-router";
import { type MouseEvent, useState } from "react";
import { api, download } from "../api/client";
import { queryClient, runQuery } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { SeriesLink } from "../history/links";
import { offerKey } from "../rerun/offer";
import { usePermissions } from "../shell/permissions";
import { Dialog } from "../ui/Dialog";
import { Field, textOf } from "../ui/Field";
import { commaList } from "../ui/format";
import { ErrorNotice } from "../ui/states";

interface DialogProps {
  run: Schemas["Run"];
  onClose: () => void;
}

/** Ignore the second click of a double click, which would undo or repeat the first if that was answered quickly. */
const once = (act: () => void) => (event: MouseEvent) => event.detail <= 1 && act();

export function RunActions({ run }: { run: Schemas["Run"] }) {
  const [open, setOpen] = useState<"edit" | "delete">();
  const save = useMutation({ mutationFn: () => download(`/api/v1/runs/${run.id}/file`, run.name) });
  const pin = useMutation({
    mutationFn: async () => {
      const options = { params: { path: { run_id: run.id } } };
      await (run.is_baseline
        ? api.DELETE("/api/v1/runs/{run_id}/baseline", options)
        : api.PUT("/api/v1/runs/{run_id}/baseline", options));
    },
    onSuccess: () => queryClient.invalidateQueries({ queryKey: ["run"] }),
  });
  const mayEdit = usePermissions().may("edit", run.project);
  const dialog = { run, onClose: () => setOpen(undefined) };
  return (
    <>
      <div className="toolbar run-actions">
        {run.has_report && run.status !== "failed" && (
          <>
            <Link to="/compare" search={{ runs: run.id }} className="button">
              Compare
            </Link>
            <SeriesLink project={run.project} name={run.name} hardware={run.hardware} className="button">
              History
            </SeriesLink>
            {mayEdit && (
              <button disabled={pin.isPending} onClick={once(() => pin.mutate())}>
                {run.is_baseline ? "Unpin baseline" : "Pin as baseline"}
              </button>
            )}
          </>
        )}
        {mayEdit && <button onClick={() => setOpen("edit")}>Edit details</button>}
        <button onClick={once(() => save.mutate())} disabled={save.isPending || run.is_pruned}>
          Download
        </button>
        {mayEdit && <button onClick={() => setOpen("delete")}>Delete</button>}
      </div>
      <ErrorNotice error={pin.error && `The baseline was not changed. ${pin.error.message}`} />
      <ErrorNotice error={save.error && `The run was not downloaded. ${save.error.message}`} />
      {open === "edit" && <EditDialog {...dialog} />}
      {open === "delete" && <DeleteDialog {...dialog} />}
    </>
  );
}

function EditDialog({ run, onClose }: DialogProps) {
  const edit = useMutation({
    mutationFn: (form: FormData) =>
      api.PATCH("/api/v1/runs/{run_id}", {
        params: { path: { run_id: run.id } },
        body: {
          name: textOf(form, "name"),
          project: textOf(form, "project"),
          tags: commaList(textOf(form, "tags")),
          notes: textOf(form, "notes"),
        },
      }),
    onSuccess: ({ data }) => {
      queryClient.setQueryData(runQuery(run.id).queryKey, data);
      void queryClient.invalidateQueries({ queryKey: offerKey(run.id) });
      onClose();
    },
  });
  return (
    <Dialog
      title="Edit run"
      onClose={onClose}
      onSubmit={edit.mutate}
      action={
        <button className="primary" disabled={edit.isPending}>
          Save
        </button>
      }
    >
      <Field label="Name" name="name" defaultValue={run.name} required />
      <Field label="Project" name="project" defaultValue={run.project} required />
      {run.is_baseline && (
        <p className="notice">
          This run is the baseline of <b>{run.name}</b>. Another name or project moves it, with its pin, to another
          series, and leaves this series with no baseline.
        </p>
      )}
      <Field label="Tags, separated by commas" name="tags" defaultValue={run.tags.join(", ")} />
      <label className="field">
        Notes
        <textarea name="notes" rows={4} defaultValue={run.notes} />
      </label>
      <ErrorNotice error={edit.error} />
    </Dialog>
  );
}

function DeleteDialog({ run, onClose }: DialogProps) {
  const navigate = useNavigate();
  const remove = useMutation({
    mutationFn: () => api.DELETE("/api/v1/runs/{run_id}", { params: { path: { run_id: run.id } } }),
    onSuccess: async () => {
      queryClient.removeQueries({ queryKey: ["runs"] });
      await navigate({ to: "/", replace: true });
      queryClient.removeQueries({ queryKey: ["run", run.id] });
    },
  });
  const action = (
    <button className="danger" disabled={remove.isPending}>
      Delete run
    </button>
  );
  return (
    <Dialog title="Delete this run?" onClose={onClose} onSubmit={() => remove.mutate()} action={action}>
      <p>
        <b>{run.name}</b>, its timings and its file will be gone for good.
        {run.is_baseline && " It is the pinned baseline, so its series will have none."}
      </p>
      <ErrorNotice error={remove.error} />
    </Dialog>
  );
}
