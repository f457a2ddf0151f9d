// These parameters can be negative, because a stacked run may begin before the time axis does.
const SIGNED = ["from", "to"];

/** Returns a validator that keeps the named text and count parameters of a URL. */
export function search<Text extends string, Count extends string>(texts: Text[], counts: Count[]) {
  return (raw: Record<string, unknown>) => {
    const text = (value: unknown) =>
      ["string", "number", "boolean"].includes(typeof value) ? String(value) : undefined;
    const count = (value: unknown, key: string) =>
      typeof value === "number" && (value >= 0 || SIGNED.includes(key)) ? Math.floor(value) : undefined;
    return Object.fromEntries([
      ...texts.map((key) => [key, text(raw[key]) || undefined]),
      ...counts.map((key) => [key, count(raw[key], key)]),
    ]) as NoInfer<Partial<Record<Text, string> & Record<Count, number>>>;
  };
}
