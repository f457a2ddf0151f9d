import { useQuery } from "@tanstack/react-query";
import { Link } from "@tanstack/react-router";
import { runQuery } from "../api/queries";
import { useRights } from "../shell/rights";
import { useOffer } from "./offer";

/** From a comparison, on to the next edit. */
export function EditNewLink({ runId }: { runId: string }) {
  const run = useQuery(runQuery(runId)).data;
  const allowed = useRights().may("submit", run?.project) && run?.status === "ready";
  if (!useOffer(runId, allowed).data?.plan) return null;
  return (
    <Link to="/runs/$runId/edit" params={{ runId }} className="button">
      Edit new
    </Link>
  );
}
