import type { Row } from "../report/timing";
import type { Column } from "../table/columns";
import { duration } from "../ui/format";
import { WhatIfLink } from "./WhatIfLink";

const WITHOUT_HOST = " Like the total, it leaves out the host's time, which the What if tab includes.";

export const onPathColumn = (isOnDevice: boolean): Column<Row> => ({
  id: "path",
  heading: "On path",
  title: `The part of the total that is on the critical path.${isOnDevice ? WITHOUT_HOST : ""} Click a time to halve the row`,
  value: (row) => row.critical_us,
  show: ({ critical_us, target }) => {
    if (typeof critical_us !== "number") return null;
    const time = duration(critical_us);
    return target ? <WhatIfLink target={target}>{time}</WhatIfLink> : time;
  },
});
