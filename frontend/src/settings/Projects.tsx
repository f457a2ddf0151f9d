import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { useState } from "react";
import { api } from "../api/client";
import { projectsQuery } from "../api/queries";
import { usePermissions } from "../shell/permissions";
import { Dialog } from "../ui/Dialog";
import { Field, textOf } from "../ui/Field";
import { counted } from "../ui/format";
import { ErrorNotice } from "../ui/states";
import { useChange, useManagedProject } from "./changes";
import { Members, NewMember } from "./Members";
import { NoProject } from "./NoProject";

const route = getRouteApi("/settings");

/** A dialog keeps the project that it was opened for, whatever becomes of the list behind it. */
type Open = { dialog: "new" } | { dialog: "member" | "rename" | "delete"; project: string };

export function Projects() {
  const { project: chosen } = route.useSearch();
  const navigate = route.useNavigate();
  const show = (project?: string) => void navigate({ search: { view: "projects", project }, replace: true });
  const { projects, project, isLoading } = useManagedProject(chosen);
  const [open, setOpen] = useState<Open>();
  const dialog = { onClose: () => setOpen(undefined), onDone: show };
  return (
    <>
      <div className="toolbar">
        {project && (
          <>
            <select aria-label="Project" value={project} onChange={({ target }) => show(target.value)}>
              {projects?.map((name) => (
                <option key={name} value={name}>
                  {name}
                </option>
              ))}
            </select>
            <button onClick={() => setOpen({ dialog: "rename", project })}>Rename</button>
            <button onClick={() => setOpen({ dialog: "delete", project })}>Delete</button>
          </>
        )}
        <span className="grow" />
        {project && <button onClick={() => setOpen({ dialog: "member", project })}>Add member</button>}
        {usePermissions().may("administer") && <button onClick={() => setOpen({ dialog: "new" })}>New project</button>}
      </div>
      {project ? (
        <Members key={project} project={project} />
      ) : (
        !isLoading && <NoProject named={chosen} view="projects" />
      )}
      {open?.dialog === "new" && <NewProject existing={projects ?? []} {...dialog} />}
      {open?.dialog === "member" && <NewMember project={open.project} onClose={dialog.onClose} />}
      {open?.dialog === "rename" && <RenameProject project={open.project} {...dialog} />}
      {open?.dialog === "delete" && <DeleteProject project={open.project} {...dialog} />}
    </>
  );
}

interface DialogProps {
  onClose: () => void;
  /** This gets the project to show next. */
  onDone: (project?: string) => void;
}

function NewProject({ existing, onClose, onDone }: DialogProps & { existing: string[] }) {
  const add = useChange(async (form: FormData) => {
    const name = textOf(form, "name");
    const taken = existing.find((one) => one.toLowerCase() === name.toLowerCase());
    if (taken) throw new Error(`There is already a project '${taken}'.`);
    await api.POST("/api/v1/projects", { body: { name } });
    onDone(name);
  }, onClose);
  return (
    <Dialog
      title="New project"
      onClose={onClose}
      onSubmit={add.mutate}
      action={<button className="primary">Add project</button>}
    >
      <Field label="Name" name="name" required />
      <ErrorNotice error={add.error} />
    </Dialog>
  );
}

function RenameProject({ project, onClose, onDone }: DialogProps & { project: string }) {
  const rename = useChange(async (form: FormData) => {
    const name = textOf(form, "name");
    await api.PATCH("/api/v1/projects", { params: { query: { project } }, body: { name } });
    onDone(name);
  }, onClose);
  return (
    <Dialog
      title={`Rename ${project}`}
      onClose={onClose}
      onSubmit={rename.mutate}
      action={<button className="primary">Rename project</button>}
    >
      <Field label="New name" name="name" defaultValue={project} required />
      <p className="muted">
        Its tokens keep working. So do scripts and links with the old name, until another project is given that name.
      </p>
      <ErrorNotice error={rename.error} />
    </Dialog>
  );
}

function DeleteProject({ project, onClose, onDone }: DialogProps & { project: string }) {
  const held = useQuery(projectsQuery).data?.find(({ name }) => name === project);
  const [typed, setTyped] = useState("");
  const remove = useChange(async () => {
    await api.DELETE("/api/v1/projects", { params: { query: { project } } });
    onDone();
  }, onClose);
  return (
    <Dialog
      title={`Delete ${project}?`}
      onClose={onClose}
      onSubmit={() => remove.mutate()}
      action={
        <button className="danger" disabled={typed.trim() !== project || remove.isPending}>
          {remove.isPending ? "Deleting…" : "Delete project"}
        </button>
      }
    >
      <p>
        Its <b>{held ? `${counted(held.runs, "run")} and ${counted(held.jobs, "job")}` : "runs and jobs"}</b> will be
        gone for good, with their files. So will its watched jobs, its roles, its alerts, and the tokens that are
        limited to it.
      </p>
      <Field label="Type its name to go ahead" value={typed} onChange={({ target }) => setTyped(target.value)} />
      <ErrorNotice error={remove.error} />
    </Dialog>
  );
}
