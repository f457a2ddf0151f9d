import type { Schemas } from "../api/schemas";
import { Sentence } from "../ui/Panel";

export function Rewrite({ finding: { advice, before, after, caveats } }: { finding: Schemas["Finding"] }) {
  return (
    <div className="stack rewrite">
      <div>
        <h3>The change</h3>
        <p>
          <Sentence>{advice}</Sentence>
        </p>
      </div>
      <dl>
        <dt>Code like</dt>
        <dd className="before">
          <pre>{before}</pre>
        </dd>
        <dt>becomes</dt>
        <dd className="after">
          <pre>{after}</pre>
        </dd>
      </dl>
      {caveats.length > 0 && (
        <ul className="muted" aria-label="Caveats">
          {caveats.map((text) => (
            <li key={text}>
              <Sentence>{text}</Sentence>
            </li>
          ))}
        </ul>
      )}
    </div>
  );
}
