import type { Schemas } from "../api/schemas";
import { type Row, totalUs } from "../report/timing";
import type { Column } from "../table/columns";
import { duration } from "../ui/format";
import { WhatIfLink } from "./WhatIfLink";

export function onPathColumn({ clock, ranks }: Schemas["Report"]): Column<Row> {
  const sentences = [
    "The part of the total that is on the critical path.",
    clock === "device" && "It leaves out the host's time, which the What if view includes.",
    ranks.length > 1 && "It is this rank's only, and the same row may be on the path on another.",
    "Click a time to see what halving the row would gain.",
  ];
  return {
    id: "path",
    heading: "On path",
    title: sentences.filter(Boolean).join(" "),
    value: (row) => row.critical_us,
    show: (row) => {
      if (typeof row.critical_us !== "number") return null;
      const time = duration(row.critical_us);
      return row.target && totalUs(row) > 0 ? <WhatIfLink target={row.target}>{time}</WhatIfLink> : time;
    },
  };
}
