import { variablesOf } from "../jobs/draft";
import { exactTextOf } from "../ui/Field";

export function variablesIn(form: FormData, erased: string[]): Record<string, string> {
  const variables = variablesOf(exactTextOf(form, "env"));
  const lacking = erased.find((name) => variables[name] === "");
  if (lacking) throw new Error(`Environment: give the value of ${lacking} again, or remove its line.`);
  return variables;
}

export function Environment({ erased }: { erased: string[] }) {
  return (
    <label className="field">
      {erased.length ? "Environment. Its values were erased when the job ended" : "Environment"}
      <textarea
        name="env"
        rows={Math.min(Math.max(erased.length, 2), 6)}
        placeholder="OMP_NUM_THREADS=1"
        autoComplete="off"
        spellCheck={false}
        defaultValue={erased.map((name) => `${name}=`).join("\n")}
      />
    </label>
  );
}
