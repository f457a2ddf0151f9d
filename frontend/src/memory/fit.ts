// Chooses the plans for a limit, as `backspan report --fit` does in `model/fit.py`.
import type { Schemas } from "../api/schemas";

type Plan = Schemas["MemoryPlan"];
const LIMIT = /^(\d{1,15}(?:\.\d*)?|\.\d+) *(%|B|[KMGT](?:iB|B)?)$/i;
const MARGIN = 0.02;
const MOST_SHOWN = 4;

/** Read `8GiB`, `500 MB` or `70%`. Return null for anything else. */
export function limitBytes(text: string, peakBytes: number): number | null {
  const [, amount, unit] = LIMIT.exec(text.trim()) ?? [];
  if (!unit || !Number(amount)) return null;
  if (unit === "%") return Math.round((peakBytes * Number(amount)) / 100);
  return Math.round(Number(amount) * (unit.length === 2 ? 1000 : 1024) ** "BKMGT".indexOf(unit[0]!.toUpperCase()));
}

/** Return the modules of a plan that only checkpoints, which Backspan can run without an edit. */
export const modulesToTry = ({ changes }: Plan) => (changes.length === 1 ? changes[0]!.modules : []);

/** Return the plans that meet the limit, best first, with one for each set of methods. */
export function plansWithin(plans: Plan[], limit: number): Plan[] {
  const isTight = (plan: Plan) => Number(plan.peak_bytes * (1 + MARGIN) > limit);
  const ranked = plans
    .filter((plan) => plan.peak_bytes <= limit)
    .sort(
      (a, b) =>
        Number(a.changes_training) - Number(b.changes_training) || isTight(a) - isTight(b) || a.step_us - b.step_us,
    );
  const best: Plan[] = [];
  for (const plan of ranked) {
    const methods = plan.changes.map(({ method }) => method);
    if (!best.some(({ changes }) => changes.every(({ method }) => methods.includes(method)))) best.push(plan);
  }
  return best.filter((plan, at) => at < MOST_SHOWN || modulesToTry(plan).length > 0);
}
