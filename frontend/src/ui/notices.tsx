// Messages that outlive the page or the dialog that caused them.
import { type ReactNode, useSyncExternalStore } from "react";

interface Notice {
  id: number;
  content: ReactNode;
  isBad: boolean;
}

const changes = new EventTarget();
let notices: Notice[] = [];
let lastId = 0;

function replace(next: Notice[]): void {
  notices = next;
  changes.dispatchEvent(new Event("change"));
}

function subscribe(listener: () => void): () => void {
  changes.addEventListener("change", listener);
  return () => changes.removeEventListener("change", listener);
}

export const tell = (content: ReactNode) => replace([...notices, { id: ++lastId, content, isBad: false }]);
export const tellFailure = (content: string) => replace([...notices, { id: ++lastId, content, isBad: true }]);

export function Notices() {
  const shown = useSyncExternalStore(subscribe, () => notices);
  const dismiss = (id: number) => replace(notices.filter((one) => one.id !== id));
  return (
    <div className="toasts">
      {shown.map(({ id, content, isBad }) => (
        <div key={id} className={`notice toolbar ${isBad ? "bad" : "done"}`} role={isBad ? "alert" : "status"}>
          <span className="grow" onClick={({ target }) => target instanceof HTMLAnchorElement && dismiss(id)}>
            {content}
          </span>
          <button onClick={() => dismiss(id)}>Dismiss</button>
        </div>
      ))}
    </div>
  );
}
