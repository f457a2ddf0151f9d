// The stretch of time on screen.
export interface TimeWindow {
  fromNs: number;
  toNs: number;
}

/** Narrow enough that a bucket is one nanosecond, and so holds one span. */
const NARROWEST_NS = 100;

export const lengthNs = ({ fromNs, toNs }: TimeWindow) => toNs - fromNs;

export function shifted({ fromNs, toNs }: TimeWindow, byNs: number): TimeWindow {
  return { fromNs: fromNs + byNs, toNs: toNs + byNs };
}

export function clamped(window: TimeWindow, whole: TimeWindow): TimeWindow {
  const widthNs = Math.min(Math.max(lengthNs(window), NARROWEST_NS), lengthNs(whole));
  const fromNs = Math.min(Math.max(window.fromNs, whole.fromNs), whole.toNs - widthNs);
  return { fromNs, toNs: fromNs + widthNs };
}

/** `anchor`, from 0 at the left edge to 1 at the right, stays where it is. */
export function zoomed(window: TimeWindow, factor: number, anchor = 0.5): TimeWindow {
  const widthNs = Math.max(lengthNs(window) * factor, NARROWEST_NS);
  const fromNs = window.fromNs + (lengthNs(window) - widthNs) * anchor;
  return { fromNs, toNs: fromNs + widthNs };
}

export const panned = (window: TimeWindow, widths: number) => shifted(window, lengthNs(window) * widths);

export const around = (stretch: TimeWindow) => zoomed(stretch, 1.04);

/** Moves as little as it takes for the stretch to be on screen and wide enough to see. */
export function revealing(window: TimeWindow, stretch: TimeWindow): TimeWindow {
  const share = lengthNs(stretch) / lengthNs(window);
  if (share < 0.01) return zoomed(stretch, 20);
  if (share > 0.9) return zoomed(stretch, 1.5);
  const isShown = stretch.fromNs >= window.fromNs && stretch.toNs <= window.toNs;
  return isShown ? window : zoomed(stretch, 1 / share);
}

export interface Scale {
  window: TimeWindow;
  widthPx: number;
}

export const xPx = ({ window, widthPx }: Scale, ns: number) => ((ns - window.fromNs) / lengthNs(window)) * widthPx;
export const nsAt = ({ window, widthPx }: Scale, px: number) => window.fromNs + (px / widthPx) * lengthNs(window);
