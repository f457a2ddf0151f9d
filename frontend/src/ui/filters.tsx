import { useEffect, useRef } from "react";
import { PAGE_SIZE } from "../api/queries";
import { count } from "./format";

interface FilterProps {
  label: string;
  value: string | undefined;
  onChange: (value: string | undefined) => void;
}

export function SearchBox({ label, value = "", onChange }: FilterProps) {
  // The URL changes a moment after each key, and as the field's value it would move the caret.
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    if (input.current && input.current !== document.activeElement) input.current.value = value;
  }, [value]);
  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      placeholder={label}
      maxLength={200}
      defaultValue={value}
      onChange={(event) => onChange(event.target.value || undefined)}
    />
  );
}

export function Choice({ label, value, options = [], onChange }: FilterProps & { options?: readonly string[] }) {
  return (
    <select aria-label={label} value={value ?? ""} onChange={(event) => onChange(event.target.value || undefined)}>
      <option value="">{label}: all</option>
      {[...new Set(value ? [...options, value] : options)].map((option) => (
        <option key={option} value={option}>
          {option}
        </option>
      ))}
    </select>
  );
}

export function Pager({
  page = 1,
  total,
  onChange,
}: {
  page?: number;
  total: number;
  onChange: (page: number) => void;
}) {
  const pages = Math.max(Math.ceil(total / PAGE_SIZE), 1);
  if (pages === 1 && page <= 1) return null;
  return (
    <nav className="pager" aria-label="Pages">
      <span className="muted">
        Page {page} of {pages}, {count(total)} in all
      </span>
      <button disabled={page <= 1} onClick={() => onChange(Math.min(page - 1, pages))}>
        Newer
      </button>
      <button disabled={page >= pages} onClick={() => onChange(page + 1)}>
        Older
      </button>
    </nav>
  );
}
