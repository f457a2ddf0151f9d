import { useQuery } from "@tanstack/react-query";
import { getRouteApi } from "@tanstack/react-router";
import { Figure } from "../ui/Figure";
import { bytes, count, counted, dateTime, duration, UNKNOWN } from "../ui/format";
import { Sentence } from "../ui/Panel";
import { Loaded, Title } from "../ui/states";
import { Captures } from "./Captures";
import { elapsed, rate } from "./format";
import { Heading } from "./Heading";
import { isLive, type Watch, watchQuery } from "./queries";
import { QuietRanks } from "./QuietRanks";
import { Ranks } from "./Ranks";
import { StepCharts } from "./StepCharts";
import { WatchFindings } from "./WatchFindings";

const route = getRouteApi("/watches/$watchId");

export function WatchPage() {
  const { watchId } = route.useParams();
  const { rank } = route.useSearch();
  return (
    <Loaded query={useQuery(watchQuery(watchId, rank))}>
      {(watch) => (
        <>
          <Title>{`Watching ${watch.summary.name}`}</Title>
          <Heading key={watch.id} watch={watch} />
          <p className="muted">
            <code>{watch.command.join(" ")}</code> · {counted(watch.world_size ?? watch.summary.ranks.length, "rank")} ·
            started {dateTime(watch.created_at)}
          </p>
          <QuietRanks ranks={watch.summary.ranks} />
          {watch.summary.warnings.map((warning) => (
            <p key={warning} className="notice">
              <Sentence>{warning}</Sentence>
            </p>
          ))}
          <Figures watch={watch} />
          <WatchFindings summary={watch.summary} />
          <StepCharts watch={watch} />
          <Captures watch={watch} />
          {watch.summary.ranks.length > 1 && <Ranks watch={watch} />}
        </>
      )}
    </Loaded>
  );
}

function Figures({ watch: { summary, rank } }: { watch: Watch }) {
  const { steps, elapsed_s, ranks, state } = summary;
  const { recent_us, resident_bytes, device_bytes } = ranks.find((one) => one.rank === rank)!;
  return (
    <div className="figures compact">
      <Figure label="Steps" value={count(steps.count)}>
        {elapsed_s === null ? UNKNOWN : `in ${elapsed(elapsed_s)}`}
      </Figure>
      <Figure label="Median step" value={duration(steps.median_us)}>
        mean {duration(steps.mean_us)}, {isLive(state) ? "now" : "at the end"} {duration(recent_us)}
      </Figure>
      <Figure label="Throughput" value={steps.mean_us ? rate(steps.mean_us) : UNKNOWN} aside="steps a second">
        stalls included, captures left out
      </Figure>
      <Figure label={device_bytes === null ? "Memory" : "Device memory"} value={bytes(device_bytes ?? resident_bytes)}>
        {ranks.length > 1 && `of rank ${rank}, `}at the end of the latest step
      </Figure>
    </div>
  );
}
