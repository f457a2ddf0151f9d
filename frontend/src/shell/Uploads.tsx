import { useMutation } from "@tanstack/react-query";
import { useNavigate, useSearch } from "@tanstack/react-router";
import { useCallback, useEffect, useRef, useState } from "react";
import { uploadRun } from "../api/client";
import { queryClient } from "../api/queries";
import { Dialog } from "../ui/Dialog";
import { droppedFiles, zipped } from "./files";
import { useRights } from "./rights";

/** The upload button, and a drop target that covers every page. */
export function Uploads() {
  const navigate = useNavigate();
  const { project: shown } = useSearch({ strict: false });
  const { may, projects } = useRights();
  const project = may("push", shown ?? "default") ? shown : projects("push")[0];
  const picker = useRef<HTMLInputElement>(null);
  const [dragging, setDragging] = useState(false);
  const [offered, setOffered] = useState<File[] | null>(null);
  const [sent, setSent] = useState(0);
  const { mutate, isPending, error, reset } = useMutation({
    mutationFn: async ({ chosen, asRanks }: { chosen: File[]; asRanks: boolean }) => {
      setOffered(null);
      setSent(0);
      const files = asRanks ? [await zipped(chosen)] : chosen;
      const ids: string[] = [];
      const problems: string[] = [];
      for (const [index, file] of files.entries()) {
        try {
          ids.push(await uploadRun(file, project, (share) => setSent((index + share) / files.length)));
        } catch (cause) {
          problems.push(`${file.name}: ${(cause as Error).message}`);
        }
      }
      await queryClient.invalidateQueries({ queryKey: ["runs"] });
      if (problems.length) throw new Error(problems.join("\n"));
      await (ids.length === 1 ? navigate({ to: "/runs/$runId", params: { runId: ids[0]! } }) : navigate({ to: "/" }));
    },
  });
  const take = useCallback(
    (chosen: File[]) => {
      const mayBeRanks = chosen.length > 1 && !chosen.some(({ name }) => name.endsWith(".backspan"));
      if (mayBeRanks) setOffered(chosen);
      else mutate({ chosen, asRanks: false });
    },
    [mutate],
  );

  useEffect(() => {
    function onDrag(event: DragEvent) {
      if (!event.dataTransfer?.types.includes("Files")) return;
      // The editor takes a script that is dropped on it.
      const elsewhere = !(event.target instanceof Element && event.target.closest(".editor"));
      setDragging(elsewhere && event.type === "dragover");
      if (elsewhere) event.preventDefault();
      if (elsewhere && event.type === "drop") void droppedFiles(event.dataTransfer).then(take);
    }
    const listening = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, onDrag, listening);
    return () => listening.abort();
  }, [take]);

  return (
    <>
      <button disabled={isPending} onClick={() => picker.current?.click()}>
        {isPending ? `Uploading ${Math.floor(100 * sent)}%` : "Upload"}
      </button>
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={({ target }) => {
          if (target.files?.length) take([...target.files]);
          target.value = "";
        }}
      />
      {offered && (
        <Dialog
          title={`Are these ${offered.length} files one run?`}
          onClose={() => setOffered(null)}
          onSubmit={() => mutate({ chosen: offered, asRanks: true })}
          action={
            <>
              <button type="button" onClick={() => mutate({ chosen: offered, asRanks: false })}>
                Separate runs
              </button>
              <button className="primary">One run</button>
            </>
          }
        >
          <p>The traces of a job's ranks make one run, which compares the ranks and finds the straggler.</p>
        </Dialog>
      )}
      {dragging && <div className="drop">Drop run files, torch.profiler traces, Julia profiles or a folder</div>}
      {error && (
        <div className="notice bad toast toolbar" role="alert">
          <span className="grow">{error.message}</span>
          <button onClick={reset}>Dismiss</button>
        </div>
      )}
    </>
  );
}
