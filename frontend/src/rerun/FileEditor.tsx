import { useQuery } from "@tanstack/react-query";
import { Editor } from "../jobs/Editor";
import { useRun } from "../report/RunContext";
import { Loaded } from "../ui/states";
import type { Draft } from "./draft";
import { fileQuery } from "./offer";

interface Props {
  paths: string[];
  path: string;
  line?: number;
  edits: Draft["files"];
  onOpen: (path: string) => void;
  onChange: (edits: Draft["files"]) => void;
}

export function FileEditor({ paths, path, line, edits, onOpen, onChange }: Props) {
  const original = useQuery(fileQuery(useRun().run.id, path));
  const isEdited = (one: string) => Object.hasOwn(edits, one);
  const others = Object.fromEntries(Object.entries(edits).filter(([one]) => one !== path));
  return (
    <section className="panel">
      <header className="toolbar">
        <select aria-label="File" value={path} onChange={({ target }) => onOpen(target.value)}>
          {paths.map((one) => (
            <option key={one} value={one}>
              {one}
              {isEdited(one) && " (edited)"}
            </option>
          ))}
        </select>
        <span className="muted grow">Edits are kept in this tab. Esc, then Tab, leaves the editor.</span>
        <button disabled={!isEdited(path)} onClick={() => onChange(others)} title="Undo in the editor takes it back">
          Revert file
        </button>
      </header>
      <Loaded query={original}>
        {({ text }) => (
          <Editor
            key={path}
            file={path}
            text={isEdited(path) ? edits[path]! : text}
            line={line}
            onChange={(next) => onChange(next === text ? others : { ...others, [path]: next })}
          />
        )}
      </Loaded>
    </section>
  );
}
