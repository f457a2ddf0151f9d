import type { Schemas } from "../api/schemas";

/** The bar counts finished processes, or with only one the finished steps of its stage. */
export function Progress({ job: { progress, progress_text } }: { job: Schemas["Job"] }) {
  if (!progress) return null;
  const [running, total] = progress.process ? [progress.process, progress.processes] : [progress.step, progress.steps];
  return (
    <section className="toolbar" aria-label="Progress">
      <progress aria-hidden {...(running && total ? { value: running - 1, max: total } : {})} />
      <span>{progress_text}</span>
    </section>
  );
}
