import { useQuery } from "@tanstack/react-query";
import { workersQuery } from "../api/queries";

/** Name the workers that would go offline if these tokens stopped working. */
export function WorkersAtStake({ tokenIds }: { tokenIds: string[] }) {
  const workers = useQuery(workersQuery).data ?? [];
  const using = workers.filter(({ state, token_id }) => state !== "offline" && tokenIds.includes(token_id ?? ""));
  if (!using.length) return null;
  return (
    <p className="notice">
      These workers will go offline until they are given a new token: <b>{using.map(({ name }) => name).join(", ")}</b>.
    </p>
  );
}
