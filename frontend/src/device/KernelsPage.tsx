import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { ClockNote } from "../report/ClockNote";
import { FullPageTable } from "../report/FullPageTable";
import { NotRecorded } from "../report/NotRecorded";
import { useRun } from "../report/RunContext";
import { numberColumn, textColumn } from "../table/columns";
import { count, duration, share } from "../ui/format";
import { shortKernelName } from "../ui/kernelNames";
import { Legend, Role } from "../ui/phases";

type Row = Schemas["KernelRow"];

const columnsOf = (stepUs: number) => [
  textColumn<Row>("name", "Kernel, copy or fill", (row) => [row.name, row.kind, row.role].filter(Boolean).join(" "), {
    show: (row) => (
      <>
        <Role role={row.role} />
        <code>{shortKernelName(row.name)}</code>
      </>
    ),
  }),
  numberColumn<Row>("calls", "Calls", (row) => row.calls, count, { width: 70 }),
  numberColumn<Row>("each", "Each", (row) => row.us / row.calls, duration, { width: 84 }),
  numberColumn<Row>("total", "Total", (row) => row.us, duration, { width: 84, isMain: true }),
  numberColumn<Row>(
    "share",
    "Of step",
    (row) => row.us,
    (us) => share(us, stepUs),
    { width: 76 },
  ),
  textColumn<Row>("op", "Mostly for", (row) => row.op, { width: 200 }),
];

export function KernelsPage() {
  const { kernels, steps } = useRun().report;
  const columns = useMemo(() => columnsOf(steps.mean_us), [steps]);
  if (!kernels.length) return <NotRecorded title="No kernels in these steps" level="kernels" />;
  return (
    <FullPageTable
      table="kernels"
      noun="kernels"
      rows={kernels}
      columns={columns}
      firstSort="-total"
      find={({ name }) => `name:${name}`}
      bar={({ us, forward_us, backward_us }) => ({
        forward: forward_us,
        backward: backward_us,
        other: us - forward_us - backward_us,
      })}
    >
      <ClockNote />
      <Legend phases={["forward", "backward", "other"]} />
    </FullPageTable>
  );
}
