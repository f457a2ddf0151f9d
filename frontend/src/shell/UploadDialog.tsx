import { useEffect, useRef } from "react";
import { Dialog } from "../ui/Dialog";
import { textOf } from "../ui/Field";
import { counted } from "../ui/format";
import type { Offer } from "./files";
import { ProjectField } from "./ProjectField";

export interface Upload {
  offer: Offer;
  project: string;
  joinsTraces: boolean;
}

const NAMED_FILES = 3;

interface Props {
  offer: Offer;
  onSend: (upload: Upload) => void;
  onClose: () => void;
}

/** Confirm an upload, so that nothing is sent before the user has seen its project. */
export function UploadDialog({ offer, onSend, onClose }: Props) {
  const { traces, others, leftOut } = offer;
  const files = [...traces, ...others];
  const mayBeRanks = traces.length > 1;
  const send = useRef<HTMLButtonElement>(null);
  // If the project is preselected, pressing Enter is enough.
  useEffect(() => send.current!.focus(), []);
  return (
    <Dialog
      title={`Upload ${counted(files.length, "file")}`}
      onClose={onClose}
      onSubmit={(form) => onSend({ offer, project: textOf(form, "project"), joinsTraces: form.has("joinsTraces") })}
      action={
        <>
          <button ref={send} className="primary" name={mayBeRanks ? "joinsTraces" : undefined}>
            {mayBeRanks ? "One run" : "Upload"}
          </button>
          {mayBeRanks && <button>Separate runs</button>}
        </>
      }
    >
      <p>
        <Names names={files.map(({ name }) => name)} />
      </p>
      {leftOut.length > 0 && (
        <p className="notice">
          Left out, as not named like a profile: <Names names={leftOut} />. To send such a file, drop it by itself.
        </p>
      )}
      <ProjectField permission="push" />
      <p className="muted">Everyone who can see the project can read its runs, with any source that they hold.</p>
      {mayBeRanks && <p>The traces of a job's ranks make one run, which compares the ranks and finds the straggler.</p>}
      {mayBeRanks && others.length > 0 && (
        <p className="notice">
          Only the {traces.length} traces can be joined. Each other file becomes a run of its own:{" "}
          <Names names={others.map(({ name }) => name)} />.
        </p>
      )}
    </Dialog>
  );
}

function Names({ names }: { names: string[] }) {
  return (
    <>
      <code>{names.slice(0, NAMED_FILES).join(", ")}</code>
      {names.length > NAMED_FILES && ` and ${names.length - NAMED_FILES} more`}
    </>
  );
}
