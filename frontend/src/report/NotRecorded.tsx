import { Sentence } from "../ui/Panel";
import { Empty } from "../ui/states";
import type { LevelName } from "./captions";
import { useRun } from "./RunContext";

/** Tell the user how to record the level of detail that a page needs. */
export function NotRecorded({ title, level, otherwise }: { title: string; level: LevelName; otherwise?: string }) {
  const { levels, sampling } = useRun().report;
  const found = levels.find(({ name }) => name === level);
  const text = !found
    ? sampling
      ? "A Julia profile does not record this."
      : "An earlier version of Backspan analysed this run. It is read again in the background if its file is still there."
    : found.recorded
      ? otherwise
      : `This needs ${found.how}.`;
  return (
    <Empty title={title}>
      <p className="muted">{text && <Sentence>{text}</Sentence>}</p>
    </Empty>
  );
}
