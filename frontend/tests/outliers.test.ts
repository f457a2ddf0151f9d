import { expect, test } from "vitest";
import type { Schemas } from "../src/api/schemas";
import { levelOf, measuresOf, outliersFirst } from "../src/ranks/outliers";

type Row = Schemas["RankRow"];

const ranksOf = (changes: (rank: number) => Partial<Row> | false) =>
  Array.from({ length: 100 }, (_, rank) => {
    const usual = { rank, step_us: 1000, phases: [], device_parts: [], collective_us: 200 };
    return { ...usual, wait_us: null, peak_bytes: null, ...changes(rank) } as unknown as Row;
  });
const compare = (rows: Row[], straggler?: number) => outliersFirst(rows, measuresOf(rows), straggler);

test("the straggler comes first, and then the ranks that differ most in either direction", () => {
  const rows = ranksOf((rank) => ({ 7: { step_us: 1100 }, 60: { collective_us: 20 } })[rank] ?? false);
  const order = compare(rows, 99).map(({ row, standsOutBy }) => [row.rank, standsOutBy]);
  expect(order.slice(0, 4)).toEqual([
    [99, 0],
    [60, 0.18],
    [7, 0.1],
    [0, 0],
  ]);
});

test("ranks that all differ alike have no outlier", () => {
  expect(compare(ranksOf((rank) => ({ step_us: 800 + 4 * rank }))).some((one) => one.standsOutBy)).toBe(false);
});

test("a figure that a rank lacks is unknown, and one that all lack is left out", () => {
  const rows = ranksOf((rank) => rank === 0 && { collective_us: null });
  expect(measuresOf(rows).map(({ name }) => name)).toEqual(["Step", "Collectives"]);
  expect(compare(rows)[0]).toMatchObject({ shares: [0, null], standsOutBy: 0 });
});

test("a colour tells the direction and the size of a difference", () => {
  expect([0.01, 0.05, -0.5].map(levelOf)).toEqual([0, 2, -4]);
});
