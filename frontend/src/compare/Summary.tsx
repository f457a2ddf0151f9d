import { PARTIAL_PEAK } from "../memory/kinds";
import { Figure } from "../ui/Figure";
import { bytes, UNKNOWN } from "../ui/format";
import { Sentence } from "../ui/Panel";
import { Warnings } from "../ui/Warnings";
import { type Comparison, intervalText, signedBytes, stepText, times, VERDICTS } from "./format";

const NAMED_GRADIENTS = 6;

export function Summary({ comparison }: { comparison: Comparison }) {
  const { verdict, ratio, interval, base, basis, gradients, differing_gradients: differing } = comparison;
  const peak = comparison.peak_delta_bytes;
  // A large speedup is shown inverted, because "107× as fast" is easier to read than "0.00931× as long".
  const isLargeSpeedup = verdict === "faster" && ratio < 0.5;
  return (
    <>
      <Warnings warnings={comparison.warnings} />
      <div className="figures">
        <Figure
          label="Verdict"
          value={<span className={verdict}>{VERDICTS[verdict]}</span>}
          aside={isLargeSpeedup ? `${times(1 / ratio)}× as fast` : `${times(ratio)}× as long`}
        >
          95% interval {intervalText(isLargeSpeedup ? interval.map((end) => 1 / end).reverse() : interval)}
        </Figure>
        <Figure
          label={basis === "unprofiled" ? "Step, no profiler" : "Step, profiled"}
          value={stepText(comparison.new)}
        >
          from {stepText(base)}
        </Figure>
        <Figure
          label="Gradients"
          value={
            gradients === "unknown" ? (
              UNKNOWN
            ) : (
              <span className={gradients === "differ" ? "slower" : ""}>{gradients}</span>
            )
          }
        >
          of the first step
        </Figure>
        <Figure label="Peak memory" value={peak === null ? UNKNOWN : peak ? signedBytes(peak) : "the same"}>
          {peak === null
            ? "not recorded alike in both"
            : `from ${bytes(base.peak_bytes)} to ${bytes(comparison.new.peak_bytes)}`}
          {peak !== null && !base.is_whole_peak && `, ${PARTIAL_PEAK}`}
          {comparison.are_peaks_unlike && ", of batches of different sizes"}
        </Figure>
      </div>
      <div className="panel padded">
        {comparison.machine && (
          <p>
            <strong>{comparison.machine}</strong>
          </p>
        )}
        <p>
          {comparison.method} {comparison.advice && <Sentence>{comparison.advice}</Sentence>}
        </p>
        <p className={gradients === "differ" ? "" : "muted"}>
          {comparison.gradients_reason}{" "}
          {differing.slice(0, NAMED_GRADIENTS).map(({ name, error }) => (
            <span key={name} className="role">
              <code>{name}</code>: {error === null ? "not finite" : `off by ${error.toPrecision(2)}`}
            </span>
          ))}
          {differing.length > NAMED_GRADIENTS && `and ${differing.length - NAMED_GRADIENTS} more`}
        </p>
      </div>
    </>
  );
}
