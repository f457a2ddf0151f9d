// The stretch of time on screen.
export interface TimeWindow {
  fromNs: number;
  toNs: number;
}

const NARROWEST_NS = 200;

export function clamped({ fromNs, toNs }: TimeWindow, durationNs: number): TimeWindow {
  const widthNs = Math.min(Math.max(toNs - fromNs, NARROWEST_NS), durationNs);
  const startNs = Math.min(Math.max(fromNs, 0), durationNs - widthNs);
  return { fromNs: startNs, toNs: startNs + widthNs };
}

/** `anchor`, from 0 at the left edge to 1 at the right, stays where it is. */
export function zoomed({ fromNs, toNs }: TimeWindow, factor: number, anchor = 0.5): TimeWindow {
  const widthNs = Math.max((toNs - fromNs) * factor, NARROWEST_NS);
  const startNs = fromNs + (toNs - fromNs - widthNs) * anchor;
  return { fromNs: startNs, toNs: startNs + widthNs };
}

export function panned({ fromNs, toNs }: TimeWindow, widths: number): TimeWindow {
  const shiftNs = (toNs - fromNs) * widths;
  return { fromNs: fromNs + shiftNs, toNs: toNs + shiftNs };
}

export function around(fromNs: number, toNs: number): TimeWindow {
  return zoomed({ fromNs, toNs }, 1.04);
}
