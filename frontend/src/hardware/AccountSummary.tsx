import { useRun } from "../report/RunContext";
import { Split } from "../report/Split";
import { ViewLink } from "../report/ViewLink";
import { share } from "../ui/format";
import { accountParts } from "./account";

export function AccountSummary() {
  const { account, roofline } = useRun().report;
  if (!account) return null;
  const mfu = roofline?.mfu ?? null;
  return (
    <Split title="Spent on" parts={accountParts(account)}>
      <ViewLink view="hardware">{mfu === null ? "Least times" : `MFU ${share(mfu, 1)}`}</ViewLink>
    </Split>
  );
}
