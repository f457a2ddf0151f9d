import type { Token } from "./highlight";

export function Tokens({ tokens }: { tokens: Token[] }) {
  return tokens.map(({ text, className }, index) =>
    className ? (
      <span key={index} className={className}>
        {text}
      </span>
    ) : (
      text
    ),
  );
}
