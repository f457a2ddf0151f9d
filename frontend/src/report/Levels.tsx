import { Panel, Sentence } from "../ui/Panel";
import { useRun } from "./RunContext";

export function Levels() {
  const { levels } = useRun().report;
  if (!levels.length) return null;
  const recorded = levels.filter((level) => level.recorded).map(({ name }) => name);
  return (
    <Panel title="What was recorded">
      <div className="padded stack">
        <p>{recorded.join(", ").replace(/^./, (letter) => letter.toUpperCase())}.</p>
        <dl className="facts" hidden={recorded.length === levels.length}>
          {levels.flatMap(({ name, recorded, how }) =>
            recorded
              ? []
              : [
                  <dt key={name}>For {name}</dt>,
                  <dd key={`${name} how`}>
                    <Sentence>{how}</Sentence>
                  </dd>,
                ],
          )}
        </dl>
      </div>
    </Panel>
  );
}
