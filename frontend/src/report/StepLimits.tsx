import type { Schemas } from "../api/schemas";
import { DeviceSummary } from "../device/DeviceSummary";
import { Disturbance } from "../findings/Disturbance";
import { GradientCost } from "../findings/GradientCost";
import { AccountSummary } from "../hardware/AccountSummary";
import { Verdict } from "../ranks/Verdict";
import { Sentence } from "../ui/Panel";
import { PathSplit } from "../whatif/PathSummary";
import { Figures } from "./Figures";
import { useRun } from "./RunContext";
import { Split } from "./Split";

const VERDICTS: Record<Schemas["Diagnosis"]["verdict"], string> = {
  findings: "Worth changing",
  healthy: "Healthy",
  unknown: "Inconclusive",
};

/** The top of the overview: the diagnosis, the step's figures, and each way in which the step divides. */
export function StepLimits() {
  const { phases, sampling, totals } = useRun().report;
  return (
    <section className="panel limits" aria-label="What limits the step">
      <Diagnosis title="What limits the step" />
      <Verdict withLink />
      <GradientCost />
      {sampling?.is_timed !== false && <Figures />}
      <div className="splits">
        {totals.backward_host_us !== null && <Split title="Phases" parts={phases} />}
        <PathSplit />
        <DeviceSummary />
        <AccountSummary />
      </div>
    </section>
  );
}

export function Diagnosis({ title }: { title: string }) {
  const { diagnosis } = useRun().report;
  return (
    <>
      {diagnosis && (
        <div className={`diagnosis ${diagnosis.verdict === "findings" ? "with-findings" : diagnosis.verdict}`}>
          <div className="toolbar">
            <h2>{title}</h2>
            <span className="outcome">{VERDICTS[diagnosis.verdict]}</span>
          </div>
          <p>
            <Sentence>{diagnosis.summary}</Sentence>
          </p>
        </div>
      )}
      <Disturbance />
    </>
  );
}
