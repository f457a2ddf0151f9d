import { getRouteApi } from "@tanstack/react-router";
import { Rewrite } from "../findings/Rewrite";
import { OFFLINE_REPORT } from "../offline/report";
import { useRun } from "../report/RunContext";
import { omitsSource } from "../report/source";
import { usePermissions } from "../shell/permissions";
import { TokenForm } from "../shell/TokenForm";
import { Panel, Sentence } from "../ui/Panel";
import { Empty, Loaded } from "../ui/states";
import { useDraft } from "./draft";
import { FileEditor } from "./FileEditor";
import { editablePath, type Plan, useOffer } from "./offer";
import { RerunForm } from "./RerunForm";

const route = getRouteApi("/runs/$runId/edit");
const NO_SOURCE = "This run holds no source, so there is no code to edit.";

export function EditPage() {
  const { run, report } = useRun();
  const { me, may } = usePermissions();
  const allowed = may("submit", run.project);
  const offer = useOffer(run.id, allowed);
  if (OFFLINE_REPORT)
    return <Obstacle>An offline report cannot run code. Open the run in a Backspan dashboard.</Obstacle>;
  if (me?.via === "nobody") return <TokenForm reason="A rerun runs code, so it needs the owner's token." />;
  if (!allowed) return <Obstacle>A rerun runs code, so it needs the developer role in this project.</Obstacle>;
  return (
    <Loaded query={offer}>
      {({ plan, obstacle }) =>
        plan ? <Workbench plan={plan} /> : <Obstacle>{omitsSource(report) ? NO_SOURCE : (obstacle ?? "")}</Obstacle>
      }
    </Loaded>
  );
}

function Obstacle({ children }: { children: string }) {
  return (
    <Empty title="This run cannot be edited here">
      <p className="muted">
        <Sentence>{children}</Sentence>
      </p>
    </Empty>
  );
}

function Workbench({ plan }: { plan: Plan }) {
  const { run, report } = useRun();
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const [kept, change] = useDraft(run.id);
  // A run has fewer files once its job is deleted. Edits to those that are gone could be neither sent nor reverted.
  const draft = {
    ...kept,
    files: Object.fromEntries(Object.entries(kept.files).filter(([one]) => plan.files.includes(one))),
  };
  const asked = search.file && editablePath(plan, search.file);
  const costliest = report.lines
    .toSorted((a, b) => b.backward_us - a.backward_us)
    .find(({ file }) => editablePath(plan, file));
  const path = asked ?? (costliest ? editablePath(plan, costliest.file) : plan.files[0]);
  if (!path)
    return <Obstacle>{omitsSource(report) ? NO_SOURCE : "The server has none of the run's source files."}</Obstacle>;
  const finding = report.findings[search.finding ?? -1];
  return (
    <>
      {search.file && !asked && (
        <p className="notice">
          <code>{search.file}</code> is not among the files that can be edited.
        </p>
      )}
      <div className="source rerun">
        <FileEditor
          paths={plan.files}
          path={path}
          line={asked ? search.line : costliest?.line}
          edits={draft.files}
          onOpen={(file) => void navigate({ search: { file, finding: search.finding }, replace: true })}
          onChange={(files) => change({ files })}
        />
        <aside className="stack">
          <RerunForm plan={plan} draft={draft} onChange={change} />
          {finding && (
            <Panel title={finding.title}>
              <div className="padded">
                <Rewrite finding={finding} />
              </div>
            </Panel>
          )}
        </aside>
      </div>
    </>
  );
}
