import { useEffect, useRef } from "react";
import { Facts } from "../ui/Facts";

const KEYS = [
  ["W S", "Zoom in and out, at the pointer. So do the wheel and a pinch"],
  ["A D", "Pan. So do a drag, Shift with the wheel, and the minimap"],
  ["F", "Fit the selection, or with none the whole run"],
  ["[ ]", "The previous and the next step"],
  ["J", "Jump between a forward op and its backward node"],
  ["← → ↑ ↓", "Select a neighbouring span, once the tracks have the focus"],
  ["Shift+drag", "Select a range. So does a drag on the time axis"],
  ["/", "Search. name:, op:, module:, function: and line: ask for an exact value"],
  ["N Shift+N", "The next and the previous match. After a search, Enter too"],
  ["Esc", "Clear the selection, then the search"],
] as const;

export function Help({ onClose }: { onClose: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} className="keys" aria-label="Keys" onClose={onClose}>
      <form method="dialog" className="stack">
        <h2>Keys</h2>
        <Facts facts={KEYS.map(([keys, meaning]) => [keys, meaning])} />
        <p className="muted">Drag up and down, or use the wheel over the tracks' names, to scroll.</p>
        <div className="toolbar end">
          <button>Close</button>
        </div>
      </form>
    </dialog>
  );
}
