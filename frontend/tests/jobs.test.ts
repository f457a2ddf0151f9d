import { split } from "shlex";
import { expect, test } from "vitest";
import { commandOf, runTimeOf } from "../src/jobs/command";
import { inUsersWords } from "../src/api/problems";
import { firstDraft, jobOf, withScript } from "../src/jobs/draft";
import { benchProgress, plainLog } from "../src/jobs/logText";
import { variablesOf } from "../src/jobs/variables";
import { editablePath } from "../src/rerun/offer";

const jobFrom = (fields) => jobOf({ ...firstDraft(), ...fields }, "vision");

test("a shown command splits back into the job's arguments", () => {
  const args = ["a b", "it's", "$(date)", ""];
  expect(split(commandOf({ is_module: true, target: "kit.main", args }))).toEqual(["-m", "kit.main", ...args]);
  expect(commandOf({ target: "train.py", args: ["$HOME"] })).toBe("train.py '$HOME'");
});

test("arguments are split as a shell would, and an open quote names its field", () => {
  expect(jobFrom({ args: `--name "a b" -v` }).args).toEqual(["--name", "a b", "-v"]);
  expect(() => jobFrom({ args: `--name "a` })).toThrow(/^Arguments: /);
});

test("a variable's value is kept exactly, and a line with no name is refused", () => {
  expect(variablesOf("A=x=y \n\n B =")).toEqual({ A: "x=y ", B: "" });
  expect(() => variablesOf("=1")).toThrow("NAME=value");
});

test("pasted exports and comments are read as a shell would, and a name holds no space", () => {
  expect(variablesOf(`# keys\nexport A=1 B="x y" # both\nexport=2`)).toEqual({ A: "1", B: "x y", export: "2" });
  expect(() => variablesOf("set A=1")).toThrow("NAME=value");
});

test("an example's values outlast an edit, and go with its script unless the user changed them", () => {
  const example = { script: "a\nb\nc", file: "loop.py", args: ["-n"], name: "loop", bench: "f", sweep: "n" };
  const draft = { ...firstDraft(example), args: "--mine" };
  expect(withScript(draft, "a\nb\nd", [example])).toMatchObject({ name: "loop", sweep: "n" });
  expect(withScript(draft, "a\nx", [example])).toMatchObject({
    name: "",
    sweep: "",
    args: "--mine",
    target: "train.py:f",
  });
});

test.each([
  [["tags", 0], "Tags, number 1: must be shorter"],
  [["capture", "warmup"], "Warm-up: must be shorter"],
  [["env", "url", "[key]"], "Environment, url: must be shorter"],
  [[], "must be shorter"],
])("the server's field %j is named as the form names it", (field, text) => {
  expect(inUsersWords([{ field, message: "String should be shorter" }])).toBe(text);
});

test("an empty number leaves the default to the server, and zero is sent", () => {
  expect(jobFrom({ gpus: "0" })).toMatchObject({ project: "vision", gpus: 0, capture: { steps: undefined } });
});

test("a Git URL replaces the editor's script", () => {
  const job = jobFrom({ script: "train()", gitUrl: " file:///repository " });
  expect([job.git_url, job.script]).toEqual(["file:///repository", undefined]);
});

test("a gate is sent only with a Git URL and a base revision, and a limit of zero counts", () => {
  const gate = { againstRev: " main ", failSlower: "0" };
  expect(jobFrom({ ...gate, gitUrl: "file:///repository" }).gate).toMatchObject({
    against_rev: "main",
    fail_slower: 0,
  });
  expect([jobFrom(gate).gate, jobFrom({ gitUrl: "file:///repository" }).gate]).toEqual([undefined, undefined]);
});

test("a benchmark sends its own options and no capture options", () => {
  const job = jobFrom({ kind: "bench", skip: "bf16, compile", steps: "3" });
  expect([job.bench.skip, job.capture]).toEqual([["bf16", "compile"], undefined]);
});

test("only a finished job has a run time", () => {
  const started_at = "2024-01-01T00:00:00Z";
  expect(runTimeOf({ started_at, finished_at: "2024-01-01T00:00:12Z" })).toBe("12.0 s");
  expect(runTimeOf({ started_at, finished_at: null })).toBe("");
});

test("a log loses its colours and a progress bar's earlier states", () => {
  expect(plainLog("\x1b[31mred\x1b[0m\r\n10%\r90%\r\nend")).toBe("red\n90%\nend");
});

test("progress comes from the last marker in the log", () => {
  expect(benchProgress("backspan: reverse\nbackspan: forward\nnoise\n")).toBe("forward");
});

test.each([
  ["repository/kit/model.py", "kit/model.py"],
  ["model.py", "model.py"],
  ["my_model.py", undefined],
  ["/site-packages/kit/model.py", undefined],
])("the report's file %s is edited as %s", (file, path) => {
  expect(editablePath({ files: ["model.py", "kit/model.py"] }, file)).toBe(path);
});
