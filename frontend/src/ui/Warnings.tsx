import { Sentence } from "./Panel";

export function Warnings({ warnings }: { warnings: string[] }) {
  if (!warnings.length) return null;
  return (
    <ul className="notice warnings" aria-label="Warnings">
      {warnings.map((warning) => (
        <li key={warning}>
          <Sentence>{warning}</Sentence>
        </li>
      ))}
    </ul>
  );
}
