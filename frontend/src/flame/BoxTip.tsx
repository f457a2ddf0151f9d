import { useRun } from "../report/RunContext";
import { Facts } from "../ui/Facts";
import { counted } from "../ui/format";
import { timeAndShare } from "./figures";
import type { Box, Way } from "./layout";

export interface Pointed {
  box: Box;
  xPx: number;
  yPx: number;
}

const GAP_PX = 14;

export function BoxTip({ box: { node, narrow, way, us }, xPx, yPx }: Pointed) {
  const { report } = useRun();
  const fact = (way: Way, us: number): [string, string] => [
    way === "forward" ? "Forward" : "Backward",
    timeAndShare(us, way, report),
  ];
  // It opens towards the larger part of the window, and so stays inside.
  const place = {
    ...(xPx < innerWidth / 2 ? { left: xPx + GAP_PX } : { right: innerWidth - xPx + GAP_PX }),
    ...(yPx < innerHeight * 0.7 ? { top: yPx + GAP_PX } : { bottom: innerHeight - yPx + GAP_PX }),
  };
  return (
    <div className="panel padded flame-tip" role="tooltip" style={place}>
      <p className="strong">{narrow ? `${counted(narrow, "narrow item")} in ${node.name}` : node.name}</p>
      {!narrow && node.detail && <code className="muted">{node.detail}</code>}
      <Facts
        facts={narrow ? [fact(way, us)] : [fact("forward", node.forward_us), fact("backward", node.backward_us)]}
      />
    </div>
  );
}
