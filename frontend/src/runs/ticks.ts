// The runs that are ticked for a comparison. They are in the URL, so that Back and a reload keep them.
import { useState } from "react";
import { MAX_COMPARED_RUNS } from "../compare/limit";
import { commaList } from "../ui/format";

export type Ticks = ReturnType<typeof useTicks>;

export function useTicks(inUrl: string | undefined, onChange: (text: string | undefined) => void) {
  // The URL lags a click, so the state leads, and follows only those changes of the URL that it did not make itself.
  const [{ seen, text, written }, setState] = useState({ seen: inUrl, text: inUrl, written: [] as (typeof inUrl)[] });
  if (seen !== inUrl) {
    const isBehind = inUrl !== text && written.includes(inUrl);
    setState(isBehind ? { seen: inUrl, text, written } : { seen: inUrl, text: inUrl, written: [] });
  }
  const ids = commaList(text ?? "").slice(0, MAX_COMPARED_RUNS);
  function replace(next: string[]) {
    const joined = next.join(",") || undefined;
    setState({ seen, text: joined, written: [...written, joined] });
    onChange(joined);
  }
  return {
    ids,
    isFull: ids.length === MAX_COMPARED_RUNS,
    toggle: (id: string) => replace(ids.includes(id) ? ids.filter((one) => one !== id) : [...ids, id]),
    clear: () => replace([]),
  };
}
