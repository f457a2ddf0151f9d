import type { ReactNode } from "react";

export function Panel({ title, aside, children }: { title: string; aside?: ReactNode; children: ReactNode }) {
  return (
    <section className="panel" aria-label={title}>
      <header className="toolbar">
        <h2>{title}</h2>
        {typeof aside === "string" ? <span className="muted">{aside}</span> : aside}
      </header>
      {children}
    </section>
  );
}

/** Shows what is between backticks as code. */
export function Sentence({ children }: { children: string }) {
  return children.split("`").map((part, at) => (at % 2 ? <code key={at}>{part}</code> : part));
}
