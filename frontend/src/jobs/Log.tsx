import { useLayoutEffect, useMemo, useRef } from "react";

// eslint-disable-next-line no-control-regex
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** As a terminal would leave it: a progress bar shows only its last state. */
function settled(text: string): string {
  const lines = text.replace(TERMINAL_CODES, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** Follows the end of the log until the reader scrolls away from it. */
export function Log({ text, placeholder }: { text: string; placeholder: string }) {
  const box = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  const shown = useMemo(() => settled(text), [text]);
  useLayoutEffect(() => {
    if (following.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [shown]);
  return (
    <pre
      ref={box}
      className="panel log"
      role="log"
      aria-label="Log"
      tabIndex={0}
      onScroll={({ currentTarget: it }) => (following.current = it.scrollHeight - it.scrollTop - it.clientHeight < 40)}
    >
      {shown || <span className="muted">{placeholder}</span>}
    </pre>
  );
}
