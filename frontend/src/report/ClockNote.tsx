import { counted } from "../ui/format";
import { useRun } from "./RunContext";

export function ClockNote() {
  const { clock, steps, sampling } = useRun().report;
  if (sampling) {
    return (
      <span className="muted grow">
        {sampling.is_timed ? "Time per gradient, from" : "Times at an assumed rate, from"}{" "}
        {counted(sampling.samples, "sample")}; ± is half a 95% interval
      </span>
    );
  }
  return (
    <span className="muted grow">
      {clock === "device" ? "Device" : "Host"} time per step, mean of {counted(steps.count, "profiled step")}
      {steps.by_process.length > 1 && ` in ${steps.by_process.length} processes`}
      {steps.traced && ", slowed by line tracing"}
    </span>
  );
}
