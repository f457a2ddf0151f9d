import { variablesOf } from "../jobs/variables";
import { exactTextOf } from "../ui/Field";

export function variablesIn(form: FormData, erased: string[]): Record<string, string> {
  const variables = variablesOf(exactTextOf(form, "env"));
  const lacking = erased.find((name) => variables[name] === "");
  if (lacking) throw new Error(`Environment: give the value of ${lacking} again, or remove its line.`);
  return variables;
}

interface Props {
  erased: string[];
  /** What the user typed on an earlier visit. */
  typed?: string;
  onChange?: (text: string) => void;
}

export function Environment({ erased, typed, onChange }: Props) {
  return (
    <label className="field">
      {erased.length ? "Environment. Its values were erased when the job ended" : "Environment"}
      <textarea
        name="env"
        rows={Math.min(Math.max(erased.length, 2), 6)}
        placeholder="OMP_NUM_THREADS=1"
        autoComplete="off"
        spellCheck={false}
        defaultValue={typed ?? erased.map((name) => `${name}=`).join("\n")}
        onChange={({ target }) => onChange?.(target.value)}
      />
    </label>
  );
}
