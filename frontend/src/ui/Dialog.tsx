import { type ReactNode, useEffect, useRef } from "react";
import { Form } from "./Form";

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
      <Form className="stack" onSubmit={onSubmit}>
        <h2>{title}</h2>
        {children}
        <div className="toolbar end">
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          {action}
        </div>
      </Form>
    </dialog>
  );
}
