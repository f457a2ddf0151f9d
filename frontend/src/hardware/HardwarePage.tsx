import { getRouteApi } from "@tanstack/react-router";
import { useMemo } from "react";
import type { Schemas } from "../api/schemas";
import { ClockNote } from "../report/ClockNote";
import { NotRecorded } from "../report/NotRecorded";
import { useRun } from "../report/RunContext";
import { numberColumn, textColumn } from "../table/columns";
import { Table } from "../table/Table";
import { Switch } from "../ui/filters";
import { bytes, duration, flops, flopsRate } from "../ui/format";
import { Panel } from "../ui/Panel";
import { Swatch } from "../ui/phases";
import { Place } from "../ui/Place";
import { Empty } from "../ui/states";
import { AccountBar } from "./AccountBar";
import { bytesOf, flopsOf, type Roof, ROOF_MEANINGS } from "./bounds";
import { HardwareFigures } from "./HardwareFigures";
import { headroomColumn } from "./headroomColumn";
import { plotted } from "./plotLayout";
import { PointLink } from "./PointLink";
import { levelsOf, type Point, pointsOf } from "./points";
import { ROOF_COLOURS, RooflinePlot } from "./RooflinePlot";

const route = getRouteApi("/runs/$runId/hardware");

const columnsOf = (heading: string, areLines = false) => [
  textColumn<Point>("name", heading, ({ name, detail }) => `${name} ${detail}`, {
    show: (point) => (
      <>
        <code>
          <PointLink point={point}>
            {areLines && point.place ? <Place place={point.place} short /> : point.name}
          </PointLink>
        </code>
        <code className="muted aside">{point.detail}</code>
      </>
    ),
  }),
  numberColumn<Point>("flops", "FLOPs", ({ bound }) => flopsOf(bound), flops, { width: 110 }),
  numberColumn<Point>("bytes", "Bytes", ({ bound }) => Math.round(bytesOf(bound)), bytes),
  numberColumn<Point>("rate", "Rate", (point) => point.flopsPerS, flopsRate, { width: 120 }),
  numberColumn<Point>("time", "Time", ({ bound }) => bound.modelled_us, duration, { title: "Of the ops with a model" }),
  numberColumn<Point>("least", "Least time", (point) => point.least_us, duration),
  headroomColumn<Point>(),
];
const COLUMNS = { lines: columnsOf("Line", true), ops: columnsOf("Op and input shapes") };

export function HardwarePage() {
  const { account, roofline } = useRun().report;
  if (!account) return <Empty title="This run has no account of its time" />;
  return (
    <>
      {roofline && <HardwareFigures roofline={roofline} />}
      {roofline && !roofline.peaks && <UnknownPeaks />}
      {roofline?.shapes_vary && (
        <p className="notice">Shapes differ from step to step, so FLOPs, bytes and least times are estimates.</p>
      )}
      <Panel title="What the step is spent on" aside={<ClockNote />}>
        <div className="padded">
          <AccountBar account={account} withMeanings />
        </div>
      </Panel>
      {roofline ? (
        <Roofline roofline={roofline} />
      ) : (
        <NotRecorded
          title="No roofline in this run"
          level="shapes and FLOPs"
          otherwise="None of its ops has a cost model."
        />
      )}
    </>
  );
}

function UnknownPeaks() {
  return (
    <p className="notice">
      This hardware's peak rates are not known, so there are no roofs, least times or MFU. Supply them in TFLOP/s and
      GB/s, as in <code>backspan report --peaks fp32=19.5,bf16=312,bandwidth=1555</code>, or set{" "}
      <code>BACKSPAN_PEAKS</code> for the service before you upload the run.
    </p>
  );
}

function Roofline({ roofline }: { roofline: Schemas["Roofline"] }) {
  const { report } = useRun();
  const search = route.useSearch();
  const navigate = route.useNavigate();
  const change = (changes: typeof search) =>
    void navigate({ search: { ...search, ...changes }, replace: true, resetScroll: false });
  const levels = levelsOf(report);
  const level = levels.find((one) => one === search.by) ?? levels[0]!;
  const points = useMemo(() => pointsOf(report, level), [report, level]);
  const plottable = plotted(points);
  const roofs = (Object.keys(ROOF_MEANINGS) as Roof[]).filter((roof) =>
    plottable.some(({ bound }) => bound.roof === roof),
  );
  return (
    <Panel
      title="Roofline"
      aside={
        <>
          <Switch label="Points" options={levels} value={level} onChange={(by) => change({ by })} />
          <span className="muted grow">
            Both passes together. A point's area is its time
            {plottable.length < points.length && `; ${level} with no FLOPs or little time are only in the table`}
          </span>
          <span className="legend">
            {roofs.map((roof) => (
              <span key={roof}>
                <Swatch phase={ROOF_COLOURS[roof]} />
                {ROOF_MEANINGS[roof]}
              </span>
            ))}
          </span>
        </>
      }
    >
      {plottable.length > 0 && <RooflinePlot points={points} roofline={roofline} />}
      <Table
        key={level}
        label="Least times"
        className="scroll short"
        rows={points}
        columns={COLUMNS[level]}
        sort={search.sort ?? (roofline.peaks ? "-headroom" : "-time")}
        onSort={(sort) => change({ sort })}
      />
    </Panel>
  );
}
