import { type ReactNode, useEffect, useRef } from "react";

interface Props {
  title: string;
  onClose: () => void;
  onSubmit: (form: FormData) => void;
  action: ReactNode;
  children: ReactNode;
}

export function Dialog({ title, onClose, onSubmit, action, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <form
        className="stack"
        onSubmit={(event) => {
          event.preventDefault();
          onSubmit(new FormData(event.currentTarget));
        }}
      >
        <h2>{title}</h2>
        {children}
        <div className="toolbar end">
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          {action}
        </div>
      </form>
    </dialog>
  );
}
