// Reads environment variables as people write and paste them.
import { split } from "shlex";

export const variablesOf = (lines: string) => Object.fromEntries(lines.split("\n").flatMap(variablesInLine));

/** A line with `export` is read as a shell would. On any other line the value is taken exactly as it stands. */
function variablesInLine(line: string): [string, string][] {
  if (/^\s*(#|$)/.test(line)) return [];
  const exported = /^\s*export\s+([^=\s].*)/.exec(line)?.[1];
  const words = exported ? wordsOf(exported, "Environment") : [line];
  const comment = words.findIndex((word) => word.startsWith("#"));
  return (comment < 0 ? words : words.slice(0, comment)).map((word) => {
    const [, name, value] = /^\s*([^=\s]+)\s*=(.*)$/s.exec(word) ?? [];
    if (!name) throw new Error(`Environment: each line must be NAME=value, and "${line}" is not.`);
    return [name, value!];
  });
}

export function wordsOf(text: string, label: string): string[] {
  try {
    return split(text);
  } catch (cause) {
    throw new Error(`${label}: ${(cause as Error).message}.`, { cause });
  }
}
