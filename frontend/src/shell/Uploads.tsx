import { useEffect, useEffectEvent, useRef, useState } from "react";
import { tellFailure } from "../ui/notices";
import { droppedOffer, joined, type Offer, offerOf } from "./files";
import { useSending } from "./sending";
import { UploadDialog } from "./UploadDialog";

const NO_PROFILE = "The folder holds no run file, trace, memory snapshot or Julia profile that is named like one.";

/** The upload button, and a drop target that covers every page. */
export function Uploads() {
  const picker = useRef<HTMLInputElement>(null);
  const [dragging, setDragging] = useState(false);
  const [offer, setOffer] = useState<Offer>();
  const [send, share] = useSending();
  const add = useEffectEvent((more: Offer) => {
    if (more.traces.length + more.others.length) setOffer((before) => (before ? joined([before, more]) : more));
    else tellFailure(NO_PROFILE);
  });

  useEffect(() => {
    function onDrag(event: DragEvent) {
      if (!event.dataTransfer?.types.includes("Files")) return;
      // The editor takes a script that is dropped on it.
      const elsewhere = !(event.target instanceof Element && event.target.closest(".editor"));
      setDragging(elsewhere && event.type === "dragover");
      if (elsewhere) event.preventDefault();
      if (elsewhere && event.type === "drop")
        droppedOffer(event.dataTransfer).then(
          (more) => add(more),
          (cause: Error) => tellFailure(`What was dropped cannot be read. ${cause.message}`),
        );
    }
    const listening = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, onDrag, listening);
    return () => listening.abort();
  }, []);

  return (
    <>
      <button onClick={() => picker.current?.click()}>
        {share === undefined ? "Upload" : `Uploading ${Math.floor(100 * share)}%`}
      </button>
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={({ target }) => {
          if (target.files?.length) setOffer(offerOf([...target.files]));
          target.value = "";
        }}
      />
      {offer && (
        <UploadDialog
          offer={offer}
          onSend={(upload) => {
            setOffer(undefined);
            send(upload);
          }}
          onClose={() => setOffer(undefined)}
        />
      )}
      {dragging && (
        <div className="drop">Drop run files, torch.profiler traces, memory snapshots, Julia profiles or a folder</div>
      )}
    </>
  );
}
