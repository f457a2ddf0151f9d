import { counted } from "../ui/format";
import { useRun } from "./RunContext";

export function ClockNote() {
  const { clock, steps } = useRun().report;
  return (
    <span className="muted grow">
      {clock === "device" ? "Device" : "Host"} time per step, mean of {counted(steps.count, "profiled step")}
      {steps.by_process.length > 1 && ` in ${steps.by_process.length} processes`}
      {steps.traced && ", slowed by line tracing"}
    </span>
  );
}
