import { Sentence } from "../ui/Panel";

/** List what a path or a prediction had to assume. */
export function Notes({ notes }: { notes: string[] }) {
  if (!notes.length) return null;
  return (
    <ul className="assumptions muted" aria-label="Notes">
      {notes.map((note) => (
        <li key={note}>
          <Sentence>{note}</Sentence>
        </li>
      ))}
    </ul>
  );
}
