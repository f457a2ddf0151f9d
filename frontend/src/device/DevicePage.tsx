import { Fragment } from "react";
import type { Schemas } from "../api/client";
import { Missing } from "../report/Missing";
import { useRun } from "../report/RunContext";
import { StepChart } from "../report/StepChart";
import { TimeList } from "../report/TimeList";
import { duration } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Collectives } from "./Collectives";

const CAUSES: Record<string, string> = {
  "data loading": "the host was fetching from a DataLoader",
  "host too slow to launch": "the host had not yet launched the next kernel",
  synchronisation: "a blocking call, such as .item() or a pageable copy, let the queue run dry",
  other: "the next work was already queued: launch latency, or a wait for another stream",
};

export function DevicePage() {
  const { devices } = useRun().report;
  if (!devices.length) return <Missing title="No device work in this run" level="kernels" />;
  return (
    <>
      {devices.map((device) => (
        <Fragment key={device.name}>
          <Panel title={`Where ${device.name}'s time goes`} aside={overlapped(device)}>
            <StepChart noun="kind of work" parts={device.parts} />
          </Panel>
          <Panel title={`Why ${device.name} is idle`} aside="Per step">
            {device.idle.length ? (
              <TimeList times={device.idle.toSorted((a, b) => b.us - a.us)} meanings={CAUSES} />
            ) : (
              <p className="padded muted">Unknown, since the trace has no launches.</p>
            )}
          </Panel>
        </Fragment>
      ))}
      <Collectives />
    </>
  );
}

function overlapped({ overlapped }: Schemas["DeviceTime"]): string {
  const hidden = overlapped.filter(({ us }) => us > 0).map(({ name, us }) => `${duration(us)} of ${name}`);
  return hidden.length ? `Overlapped with other work, and so not shown: ${hidden.join(" and ")}` : "Nothing overlaps";
}
