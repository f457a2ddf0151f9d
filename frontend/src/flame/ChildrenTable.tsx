import { useRun } from "../report/RunContext";
import { barOf, totalUs } from "../report/timing";
import { type Column, numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { share } from "../ui/format";
import { Panel } from "../ui/Panel";
import { NameAndPlace } from "../ui/Place";
import { timeText } from "./format";
import { timeOf, type Pass } from "./layout";
import { nodeSearchTerm, type Node } from "./tree";

/** List a node's children, so that the user can reach one that is too narrow for a bar. */
export function ChildrenTable({ top, onZoom }: { top: Node; onZoom: (node: Node) => void }) {
  const { report } = useRun();
  const time = (pass: Pass, heading: string): Column<Node> => ({
    id: pass,
    heading,
    value: (node) => timeOf(node, pass),
    show: (node) => (
      <span className={timeOf(node, pass) ? "" : "muted"}>{timeText(timeOf(node, pass), pass, report)}</span>
    ),
  });
  const name = (node: Node) => {
    const { kind, file, line } = node;
    const button = (
      <button className="flame-link" onClick={() => onZoom(node)}>
        <code>{node.label}</code>
      </button>
    );
    if (kind === "function" && file !== null && line !== null)
      return <NameAndPlace name={button} place={{ file, line }} />;
    return (
      <>
        {button}
        <code className="muted aside">{node.detail}</code>
      </>
    );
  };
  const rows = top.children.length ? top.children : (top.parent?.children ?? []);
  const title = top.children.length ? "One level down" : "On this level";
  return (
    <Panel title={title}>
      <Table
        key={top.id}
        label={title}
        className="scroll short"
        rows={rows}
        columns={[
          textColumn("name", "Name", (node) => node.name, { show: name }),
          time("forward", "Forward"),
          time("backward", "Backward"),
          ...(rows.some((node) => node.python_us) ? [time("python", "Python")] : []),
          numberColumn<Node>("total", "Of step", totalUs, (us) => share(us, report.steps.mean_us)),
        ]}
        find={nodeSearchTerm}
        bar={barOf}
      />
    </Panel>
  );
}
