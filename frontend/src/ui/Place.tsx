import type { ReactNode } from "react";

export interface SourceLocation {
  file: string;
  line: number;
}

export const placeText = ({ file, line }: SourceLocation) => `${file}:${line}`;

export const fileName = (path: string) => path.slice(path.lastIndexOf("/") + 1);

interface Props {
  place: SourceLocation;
  /** Whether to leave out the folders. */
  short?: boolean;
}

/** Show `file:line`. Where it does not fit, the start of the path is cut off, and never the line number. */
export function Place({ place, short = false }: Props) {
  return (
    <span className="place" title={placeText(place)}>
      <bdi dir="ltr">{short ? `${fileName(place.file)}:${place.line}` : placeText(place)}</bdi>
    </span>
  );
}

/** Show a name and then its place. They share the room, so that a long name cannot push the line number out. */
export function NameAndPlace({ name, place }: { name: ReactNode; place: SourceLocation }) {
  return (
    <span className="name-and-place">
      <code className="clip">{name}</code>
      <code className="muted">
        <Place place={place} />
      </code>
    </span>
  );
}

/** Show a name that the server gives only as text, and that may be `file:line`. */
export function PlaceOrName({ text }: { text: string }) {
  const [, file, line] = /^(.+):(\d+)$/.exec(text) ?? [];
  return file ? <Place place={{ file, line: Number(line) }} /> : text;
}
