import { useQuery } from "@tanstack/react-query";
import { getRouteApi, Link } from "@tanstack/react-router";
import { facetsQuery, limitAndOffset } from "../api/queries";
import type { Schemas } from "../api/schemas";
import { Choice, filterProps, SearchBox } from "../ui/filters";
import { count, dateTime, duration } from "../ui/format";
import { PagedList } from "../ui/PagedList";
import { Empty, Status, Title } from "../ui/states";
import { watchesQuery } from "./queries";
import { TopFinding } from "./TopFinding";

const route = getRouteApi("/watches");

export function WatchesPage() {
  const { page, ...filters } = route.useSearch();
  const navigate = route.useNavigate();
  const watches = useQuery(watchesQuery({ ...filters, ...limitAndOffset(page) }));
  const projects = useQuery(facetsQuery).data?.projects;
  const filter = filterProps(filters, (search) => void navigate({ search, replace: true }));
  return (
    <>
      <Title>Watched jobs</Title>
      <h1>Watched jobs</h1>
      <div className="toolbar filters">
        <SearchBox label="Search watched jobs" {...filter("q")} />
        <Choice label="Project" options={projects} {...filter("project")} />
      </div>
      <PagedList
        noun="watched job"
        query={watches}
        filters={filters}
        page={page}
        onPage={(to) => void navigate({ search: { ...filters, page: to } })}
        whenNone={
          <Empty title="No job has been watched yet">
            <p className="muted">
              Start a training job with <code>backspan watch --server URL train.py</code> to follow its steps here.
            </p>
          </Empty>
        }
      >
        {(items) => <WatchesTable watches={items} />}
      </PagedList>
    </>
  );
}

function WatchesTable({ watches }: { watches: Schemas["ListedWatch"][] }) {
  return (
    <div className="panel scroll">
      <table className="list">
        <thead>
          <tr>
            <th>Name</th>
            <th>State</th>
            <th className="number">Ranks</th>
            <th className="number">Steps</th>
            <th className="number">Latest step</th>
            <th className="from-900">Started</th>
            <th>Last report</th>
          </tr>
        </thead>
        <tbody>
          {watches.map((watch) => (
            <tr key={watch.id}>
              <td className="title">
                <Link to="/watches/$watchId" params={{ watchId: watch.id }} className="strong">
                  {watch.name}
                </Link>
                <small>{watch.project}</small>
              </td>
              <td className="prose">
                <Status status={watch.state} />
                <TopFinding watch={watch} />
              </td>
              <td className="number" data-label="ranks">
                {count(watch.world_size)}
              </td>
              <td className="number" data-label="steps">
                {count(watch.steps)}
              </td>
              <td className="number" data-label="latest step">
                {duration(watch.recent_us)}
              </td>
              <td className="from-900 muted">{dateTime(watch.created_at)}</td>
              <td className="muted" data-label="last report">
                {dateTime(watch.seen_at)}
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
