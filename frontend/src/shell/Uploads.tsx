import { useMutation } from "@tanstack/react-query";
import { useNavigate, useSearch } from "@tanstack/react-router";
import { useEffect, useRef, useState } from "react";
import { type Schemas, uploadRun } from "../api/client";
import { queryClient } from "../api/queries";

/** The upload button, and a drop target that covers every page. */
export function Uploads() {
  const navigate = useNavigate();
  const { project } = useSearch({ strict: false });
  const picker = useRef<HTMLInputElement>(null);
  const [dragging, setDragging] = useState(false);
  const { mutate, isPending, error, reset } = useMutation({
    mutationFn: async (files: File[]) => {
      const ids: string[] = [];
      const problems: string[] = [];
      for (const file of files) {
        try {
          ids.push(((await (await uploadRun(file, project)).json()) as Schemas["Created"]).id);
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
      if (elsewhere && event.type === "drop") mutate([...event.dataTransfer.files]);
    }
    const listening = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, onDrag, listening);
    return () => listening.abort();
  }, [mutate]);

  return (
    <>
      <button disabled={isPending} onClick={() => picker.current?.click()}>
        {isPending ? "Uploading…" : "Upload"}
      </button>
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={({ target }) => {
          if (target.files?.length) mutate([...target.files]);
          target.value = "";
        }}
      />
      {dragging && <div className="drop">Drop run files or torch.profiler traces to upload them</div>}
      {error && (
        <div className="notice bad toast toolbar" role="alert">
          <span className="grow">{error.message}</span>
          <button onClick={reset}>Dismiss</button>
        </div>
      )}
    </>
  );
}
