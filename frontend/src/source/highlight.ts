import { highlightCode, tagHighlighter, tags } from "@lezer/highlight";
import { parser } from "@lezer/python";

export const highlighter = tagHighlighter([
  { tag: tags.keyword, class: "syntax-keyword" },
  { tag: tags.string, class: "syntax-string" },
  { tag: [tags.number, tags.bool, tags.null], class: "syntax-number" },
  { tag: tags.comment, class: "syntax-comment" },
  { tag: [tags.function(tags.definition(tags.variableName)), tags.definition(tags.className)], class: "syntax-name" },
]);

export interface Token {
  text: string;
  className: string;
}

export function highlightLines(text: string): Token[][] {
  const lines: Token[][] = [[]];
  const code = text.replace(/\n$/, "");
  highlightCode(
    code,
    parser.parse(code),
    highlighter,
    (text, className) => lines.at(-1)!.push({ text, className }),
    () => lines.push([]),
  );
  return lines;
}
