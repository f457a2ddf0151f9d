import { Link } from "@tanstack/react-router";
import type { Schemas } from "../api/schemas";
import { useRun } from "../report/RunContext";
import { Role } from "../ui/phases";

export function RankLink({ row }: { row: Schemas["RankRow"] }) {
  const { run, report } = useRun();
  return (
    <>
      <Link to="/runs/$runId" params={{ runId: run.id }} search={{ rank: row.rank }} className="strong">
        Rank {row.rank}
      </Link>{" "}
      <Role role={report.straggler?.rank === row.rank ? "straggler" : null} />
      <span className="muted">{row.host}</span>
    </>
  );
}
