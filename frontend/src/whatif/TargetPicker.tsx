import { useMemo, useState } from "react";
import { useRun } from "../report/RunContext";
import { count, duration } from "../ui/format";
import { PlaceOrName } from "../ui/Place";
import { candidatesOf, describe, matching, targetText, wholeTargets } from "./targets";

const MOST_MATCHES = 8;

interface Props {
  chosen: string[];
  onAdd: (target: string) => void;
}

export function TargetName({ target }: { target: string }) {
  const [words, name] = describe(target);
  return (
    <>
      {words}{" "}
      {name && (
        <code>
          <PlaceOrName text={name} />
        </code>
      )}
    </>
  );
}

/** Offer what this run has that can be scaled, and is not chosen yet. */
export function TargetPicker({ chosen, onAdd }: Props) {
  const { report } = useRun();
  const [query, setQuery] = useState("");
  const candidates = useMemo(() => candidatesOf(report), [report]);
  const isNew = (target: string) => !chosen.includes(target);
  const matches = query.trim() ? matching(candidates, query).filter(({ target }) => isNew(target)) : undefined;
  const ranks = report.ranks.length > 1 ? report.ranks : [];
  const lists = {
    "A synchronisation": report.synchronisations.map(({ target, name, us }) => ({
      target: target!,
      text: `${name}, which waits ${duration(us)}`,
    })),
    "A rank": ranks.map(({ rank }) => ({
      target: `rank:${rank}`,
      text: `Rank ${rank}${rank === report.straggler?.rank ? ", the straggler" : ""}`,
    })),
  };
  function addMatch(target: string) {
    setQuery("");
    onAdd(target);
  }
  return (
    <div className="padded stack picker" role="group" aria-label="Add a change">
      <div className="toolbar">
        <span className="muted">Add</span>
        {wholeTargets(report).map((target) => (
          <button key={target} disabled={!isNew(target)} onClick={() => onAdd(target)}>
            {targetText(target)}
          </button>
        ))}
        {Object.entries(lists).map(
          ([label, options]) =>
            options.length > 0 && (
              <select key={label} aria-label={label} value="" onChange={({ target }) => onAdd(target.value)}>
                <option value="">{label}</option>
                {options.map(({ target, text }) => (
                  <option key={target} value={target} disabled={!isNew(target)}>
                    {text}
                  </option>
                ))}
              </select>
            ),
        )}
        <input
          type="search"
          aria-label="Search for a line, module, op, range or kernel"
          placeholder="A line, module, op, range or kernel"
          spellCheck={false}
          maxLength={200}
          value={query}
          onChange={({ target }) => setQuery(target.value)}
          onKeyDown={({ key }) => key === "Enter" && matches?.[0] && addMatch(matches[0].target)}
        />
      </div>
      {matches && (
        <div className="matches" role="group" aria-label="Matches">
          {matches.slice(0, MOST_MATCHES).map(({ target, us, detail }) => (
            <button key={target} title={targetText(target)} onClick={() => addMatch(target)}>
              <span className="clip grow">
                <TargetName target={target} />
                {detail && <code className="muted aside">{detail}</code>}
              </span>
              <span className="muted">{duration(us)}</span>
            </button>
          ))}
          <p className="muted" role="status">
            {!matches.length && "Nothing else in this run has that name."}
            {matches.length > MOST_MATCHES && `These are the costliest of ${count(matches.length)} matches.`}
          </p>
        </div>
      )}
    </div>
  );
}
