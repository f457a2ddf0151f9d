import { useMutation } from "@tanstack/react-query";
import { useNavigate } from "@tanstack/react-router";
import { useEffect, useRef, useState } from "react";
import { uploadRun } from "../api/client";
import { queryClient } from "../api/queries";
import { droppedFiles, zipped } from "./files";
import { type Upload, UploadDialog } from "./UploadDialog";

/** The upload button, and a drop target that covers every page. */
export function Uploads() {
  const navigate = useNavigate();
  const picker = useRef<HTMLInputElement>(null);
  const [dragging, setDragging] = useState(false);
  const [offered, setOffered] = useState<File[]>([]);
  const [sent, setSent] = useState(0);
  const { mutate, isPending, error, reset } = useMutation({
    mutationFn: async ({ files: chosen, project, asRanks }: Upload) => {
      setOffered([]);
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

  useEffect(() => {
    function onDrag(event: DragEvent) {
      if (!event.dataTransfer?.types.includes("Files")) return;
      // The editor takes a script that is dropped on it.
      const elsewhere = !(event.target instanceof Element && event.target.closest(".editor"));
      setDragging(elsewhere && event.type === "dragover");
      if (elsewhere) event.preventDefault();
      if (elsewhere && event.type === "drop") void droppedFiles(event.dataTransfer).then(setOffered);
    }
    const listening = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, onDrag, listening);
    return () => listening.abort();
  }, []);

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
          if (target.files?.length) setOffered([...target.files]);
          target.value = "";
        }}
      />
      {offered.length > 0 && <UploadDialog files={offered} onSend={mutate} onClose={() => setOffered([])} />}
      {dragging && (
        <div className="drop">Drop run files, torch.profiler traces, memory snapshots, Julia profiles or a folder</div>
      )}
      {error && (
        <div className="notice bad toast toolbar" role="alert">
          <span className="grow">{error.message}</span>
          <button onClick={reset}>Dismiss</button>
        </div>
      )}
    </>
  );
}
