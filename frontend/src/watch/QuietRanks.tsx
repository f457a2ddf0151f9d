import { group } from "d3-array";
import type { Schemas } from "../api/schemas";
import { elapsed, ownPlace, placeOf, rankList } from "./format";

type Rank = Schemas["RankSummary"];
const MOST_SHOWN = 5;
const WHAT: Partial<Record<Rank["state"], (rank: Rank) => string>> = {
  silent: ({ stepless_s }) => `no step has ended for ${elapsed(stepless_s)}. Python is at`,
  lost: () => "reports have stopped. Python was last seen at",
  killed: () => "killed. Python was last seen at",
  failed: () => "failed at",
};

/** Ranks that are in the same place are shown together. Those that the rest seem to wait for come first. */
export function QuietRanks({ ranks }: { ranks: Rank[] }) {
  const quiet = ranks.filter(({ state }) => WHAT[state]);
  const alike = group(quiet, ({ state, stack }) =>
    [state, ...stack.filter((one) => !one.is_library).map(placeOf)].join(),
  );
  const groups = [...alike].sort(
    ([, one], [, other]) =>
      Number(one[0]!.may_be_waiting) - Number(other[0]!.may_be_waiting) || one.length - other.length,
  );
  return groups.slice(0, MOST_SHOWN).map(([key, members]) => {
    const rank = members[0]!;
    const place = ownPlace(rank.stack);
    return (
      <details key={key} className="notice bad quiet-ranks">
        <summary>
          <b>{rankList(members.map((one) => one.rank))}</b>
          {members.length === 1 && ` on ${rank.host}`}: {WHAT[rank.state]!(rank)}{" "}
          {place ? <code>{[placeOf(place), place.source].filter(Boolean).join("  ")}</code> : "an unknown place"}
          {rank.state === "silent" && rank.may_be_waiting && (
            <span className="muted">, where a rank waits for the others</span>
          )}
        </summary>
        <pre>
          {rank.stack
            .map((one) => `${placeOf(one)} in ${one.function}${one.source ? `\n    ${one.source}` : ""}`)
            .join("\n")}
        </pre>
      </details>
    );
  });
}
