import { split } from "shlex";
import { expect, test } from "vitest";
import { foldLayers } from "../src/report/folding";
import { stepInView } from "../src/timeline/steps";
import { commandOf, parseScale, scalesInUrl, withFactor, withTarget } from "../src/whatif/scales";
import { candidatesOf, matching, targetText, wholeTargets } from "../src/whatif/targets";

const TABLES = "lines functions modules ops kernels collectives phases synchronisations critical_path critical_lines";
const reportOf = (tables) => ({
  ...Object.fromEntries(`${TABLES} critical_modules critical_ops ranges`.split(" ").map((name) => [name, []])),
  ...tables,
});
const times = (us: number) => ({ forward_us: us, backward_us: 0 });

test("a target is added once, halved, or removed if it is a synchronisation", () => {
  const scales = ["kernels", "sync:op:aten::item", "kernels"].reduce(withTarget, []);
  expect(scales).toEqual(["kernels=0.5", "sync:op:aten::item=0"]);
});

test("a name with an equals sign and quotes survives a new factor and the shell", () => {
  const scales = withFactor(["kernel:f<N=2>('a b')=0.5"], 0, "2");
  expect(parseScale(scales[0])).toEqual({ target: "kernel:f<N=2>('a b')", factor: "2" });
  expect(split(commandOf(["RUN"], scales, 0)).slice(2)).toEqual(["RUN", "--scale", scales[0], "--rank", "0"]);
});

test.each([
  ["host=0", ["host=0"]],
  [["host=0", 3, "", { a: 1 }], ["host=0"]],
  [[], undefined],
])("the URL's scale %j is read as %j", (value, scales) => expect(scalesInUrl(value)).toEqual(scales));

test.each([
  ["sync:line:train.py:7", "Synchronisation at train.py:7"],
  ["op:aten::mm", "Op aten::mm"],
  ["constructor", "constructor"],
])("the target %s reads %s", (target, text) => expect(targetText(target)).toBe(text));

test("work is offered even when it is off the path, and only if the run has it", () => {
  expect(wholeTargets(reportOf({ phases: [{ name: "data", us: 0 }] }))).toEqual(["host"]);
  const hidden = reportOf({ kernels: [{ kind: "fill" }], phases: [{ name: "data", us: 5 }] });
  expect(wholeTargets(hidden)).toEqual(["copies", "host", "data"]);
});

test("a search finds the exact name first and then the costliest, and never a row of folded items", () => {
  const lines = [12, 1, 10].map((line) => ({ file: "src/net.py", line, source: "y = f(x)", ...times(line) }));
  const ops = [{ name: "Smaller items", ...times(99) }];
  const critical_lines = [{ target: "line:src/net.py:19", us: 11 }];
  const candidates = candidatesOf(reportOf({ lines, ops, critical_lines }));
  const found = (query: string) => matching(candidates, query).map(({ target }) => Number(target.split(":")[2]));
  expect(found("net.py:1")).toEqual([1, 12, 19, 10]);
  expect(found("NET f(x)")).toEqual([12, 10, 1]);
  expect(found("smaller")).toEqual([]);
});

test("folded layers add up their time on the path", () => {
  const layers = [0, 1].map((at) => ({
    root: "Net",
    path: `h.${at}`,
    type: "Block",
    ...times(9),
    critical_us: 2 + at,
  }));
  expect(foldLayers(layers)).toMatchObject([{ path: "h.*", critical_us: 5 }]);
});

test("where steps overlap, the timeline stays at the step around which its window is", () => {
  const layout = { step_start_ns: [0, 10, 20], step_end_ns: [45, 60, 75] };
  expect(stepInView(layout, { fromNs: 0, toNs: 47 }, 0)).toBe(0);
  expect(stepInView(layout, { fromNs: 9, toNs: 61 }, 1)).toBe(1);
  expect(stepInView(layout, { fromNs: 11, toNs: 19 }, 0)).toBe(1);
});
