import { exactTextOf, Field } from "../ui/Field";

const nameOf = (index: number) => `secret ${index}`;

export const secretsIn = (form: FormData, labels: string[]) =>
  Object.fromEntries(labels.map((label, index) => [label, exactTextOf(form, nameOf(index))]));

/** Ask for the run's secrets. Their values exist only in these fields and in the job's request. */
export function Secrets({ labels }: { labels: string[] }) {
  if (!labels.length) return null;
  return (
    <fieldset className="secrets stack">
      <legend>
        Backspan does not keep secrets, so the job needs {labels.length > 1 ? "these" : "this one"} again.
      </legend>
      {labels.map((label, index) => (
        // With any other `autoComplete` a browser may fill in the user's password for Backspan.
        <Field key={label} label={label} name={nameOf(index)} type="password" autoComplete="new-password" required />
      ))}
    </fieldset>
  );
}
