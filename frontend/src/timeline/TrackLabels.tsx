import { bytes } from "../ui/format";
import { canCollapse, type Lane } from "./lanes";
import { type Change, toggled, type View } from "./view";

/** Return the width of the tracks' names, which on a phone must leave room for the tracks. */
export const labelsPx = (allPx: number) => Math.min(224, Math.round(0.35 * allPx));

interface Props {
  lanes: Lane[];
  view: View;
  change: Change;
  widthPx: number;
}

export function TrackLabels({ lanes, view, change, widthPx }: Props) {
  const flip = (key: string) => change({ toggledKeys: toggled(view.toggledKeys, key) });
  return (
    <div style={{ width: widthPx }}>
      {lanes.map((lane) => {
        const { key, section, track, isPinned, heightPx, topPx } = lane;
        if (!track) {
          return (
            <div key={key} className="track heading" style={{ height: heightPx }}>
              <button
                className="twist"
                aria-label={section.title}
                aria-expanded={section.isOpen}
                onClick={() => flip(key)}
              />
              <span className="clip" title={section.title}>
                {section.title}
              </span>
              {section.isOpen && !section.layout && (
                <span className="aside" role="status">
                  {section.error?.message ?? "Loading…"}
                </span>
              )}
            </div>
          );
        }
        const name = isPinned && section.title ? `${section.title}: ${track.name}` : track.name;
        return (
          <div
            key={key}
            className={isPinned ? "track pinned" : "track"}
            style={{ height: heightPx, top: isPinned ? topPx : undefined }}
          >
            {canCollapse(track) ? (
              <button
                className="twist"
                aria-label={`Rows of ${name}`}
                aria-expanded={!lane.isCollapsed}
                onClick={() => flip(key)}
              />
            ) : (
              <span className="twist" />
            )}
            <span className="clip grow" title={name}>
              {name}
              {track.kind === "path" && !lane.isCollapsed && (section.layout?.ranks?.length ?? 0) > 1 && (
                <small>within this rank only</small>
              )}
              {typeof track.peak_bytes === "number" && !lane.isCollapsed && (
                <small>up to {bytes(track.peak_bytes)}</small>
              )}
            </span>
            <button
              className="pin"
              aria-label={`Pin ${name}`}
              aria-pressed={isPinned}
              title="Keep at the top"
              onClick={() => change({ pinned: toggled(view.pinned, key) })}
            >
              <svg viewBox="0 0 12 12" width={12} height={12} aria-hidden>
                <path d="M3.5 1h5v1h-.75v3l1.75 2v1H6.5v3.5h-1V8h-3V7l1.75-2V2H3.5z" fill="currentColor" />
              </svg>
            </button>
          </div>
        );
      })}
    </div>
  );
}
