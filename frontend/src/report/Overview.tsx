import type { ReactNode } from "react";
import { join } from "shlex";
import type { Schemas } from "../api/schemas";
import { Findings } from "../findings/Findings";
import { fatalFailure } from "../memory/kinds";
import { PoolFigures } from "../memory/PoolFigures";
import { Facts } from "../ui/Facts";
import { bytes, count, counted, duration } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Warnings } from "../ui/Warnings";
import { PathSummary } from "../whatif/PathSummary";
import { Costliest } from "./Costliest";
import { Levels } from "./Levels";
import { PhaseLines } from "./PhaseLines";
import { Roles } from "./Roles";
import { useRun } from "./RunContext";
import { omitsSource } from "./source";
import { StepChart } from "./StepChart";
import { Diagnosis, StepLimits } from "./StepLimits";
import { ViewLink } from "./ViewLink";
import { WorkKinds } from "./WorkKinds";
import { WrittenFiles } from "./WrittenFiles";

export function Overview() {
  const { run, report } = useRun();
  if (!report.steps.count || report.memory.some(fatalFailure)) return <MemoryOverview />;
  return (
    <>
      <StepLimits />
      <Findings />
      <Caveats />
      <Costliest />
      <PathSummary />
      <PhaseLines />
      <div className="columns">
        <div className="stack">
          {report.totals.backward_host_us !== null && (
            <Panel
              title="Phases of each profiled step"
              aside={report.clock === "device" ? "Idle time goes to the phase that the host was in" : undefined}
            >
              <StepChart
                noun="phase"
                parts={report.phases}
                unprofiledUs={report.steps.disturbed ? null : report.steps.unprofiled_median_us}
              />
            </Panel>
          )}
          <Roles />
          <WorkKinds />
        </div>
        <div className="stack">
          <Panel title="About this run">
            <div className="padded stack">
              {run.notes && <p className="notes">{run.notes}</p>}
              {omitsSource(report) && <p>This run holds no source.</p>}
              <Facts facts={factsOf(run, report)} />
            </div>
          </Panel>
          <Levels />
        </div>
      </div>
    </>
  );
}

/** A run that ran out of memory has no sound times, and a snapshot has none. */
function MemoryOverview() {
  const { run, report } = useRun();
  const pool = report.memory[0]!;
  return (
    <>
      <section className="panel limits" aria-label="Memory">
        <Diagnosis title="Memory" />
        <PoolFigures pool={pool} />
      </section>
      <Findings />
      <Caveats />
      <Panel title="About this run" aside={<ViewLink view="memory">What holds the memory</ViewLink>}>
        <div className="padded stack">
          {run.notes && <p className="notes">{run.notes}</p>}
          <Facts facts={factsOf(run, report)} />
        </div>
      </Panel>
    </>
  );
}

function Caveats() {
  const { warnings, warning_codes } = useRun().report;
  return (
    <>
      <Warnings warnings={warnings.filter((_, index) => warning_codes[index] !== "disturbed")} />
      <WrittenFiles />
    </>
  );
}

function factsOf(
  run: Schemas["Run"],
  { provenance, totals, clock, rank, world_size, ranks, sampling }: Schemas["Report"],
): [string, ReactNode][] {
  const { environment, command, git_dirty, step_on } = provenance;
  const versions = ["torch", "cuda", "rocm", "python", "julia", "zygote"].flatMap((key) =>
    environment[key] ? `${key} ${environment[key]}` : [],
  );
  const facts: [string, ReactNode][] = [
    ["Command", command && <code>{join(command)}</code>],
    ["Commit", run.git_commit && <code>{run.git_commit.slice(0, 12) + (git_dirty ? ", with changes" : "")}</code>],
    ["Hardware", run.hardware],
    [
      "Host",
      environment.host &&
        environment.host + (environment.threads ? `, ${counted(Number(environment.threads), "thread")}` : ""),
    ],
    ["Versions", versions.join(", ") || null],
    ["Step ends at", step_on],
  ];
  if (sampling) {
    const { samples, gradients_a_step, compile_us, allocated_bytes } = sampling;
    facts.push(
      ["Samples", count(samples)],
      ["A step is the mean of", gradients_a_step && counted(gradients_a_step, "gradient")],
      ["First call's compilation", duration(compile_us)],
      ["A gradient allocates", bytes(allocated_bytes)],
    );
  }
  if (rank !== null && world_size !== null) facts.push(["Rank", `${rank}, in a job of ${world_size}`]);
  if (clock === "device" && totals.kernel_count !== null) {
    facts.push([
      ranks.length ? `All ${ranks.length} ranks` : "Whole recording",
      `${count(totals.kernel_count)} kernels, device busy ${duration(totals.device_busy_us)}`,
    ]);
  }
  return facts;
}
