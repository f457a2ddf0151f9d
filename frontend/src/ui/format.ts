export const UNKNOWN = "unknown";

function threeDigits(value: number): string {
  const size = Math.abs(value);
  return value.toFixed(size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2);
}

export function duration(us: number | null): string {
  if (us === null) return UNKNOWN;
  if (us === 0) return "0";
  const size = Math.abs(us);
  if (size >= 999_500) return `${threeDigits(us / 1e6)} s`;
  return size >= 999.5 ? `${threeDigits(us / 1e3)} ms` : `${threeDigits(us)} µs`;
}

export function share(part: number, whole: number): string {
  if (!whole) return UNKNOWN;
  const percent = (100 * part) / whole;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

export function ratio(value: number | null): string {
  return value === null ? UNKNOWN : `${value.toFixed(value < 10 ? 1 : 0)}×`;
}

export function count(value: number): string {
  return value.toLocaleString("en-US", { maximumFractionDigits: 1 });
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function bytes(value: number | null): string {
  if (value === null) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 3);
  return power ? `${threeDigits(value / 1024 ** power)} ${["KiB", "MiB", "GiB"][power - 1]}` : `${value} B`;
}

export function moment(iso: string): string {
  const date = new Date(iso);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString("en-GB", { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
}

export function commaList(text: string): string[] {
  return text.split(",").flatMap((item) => item.trim() || []);
}
