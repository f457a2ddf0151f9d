// What time on the critical path is spent on.

export interface CauseTime {
  name: string;
  us: number;
}

interface Cause {
  title: string;
  meaning: string;
  /** What `what-if` calls it. Launch delays cannot be scaled. */
  target?: string;
}

/** The keys are the report's names, and each also names a CSS colour. */
export const CAUSES = new Map<string, Cause>([
  ["compute", { title: "Kernels", meaning: "compute kernels on a device", target: "kernels" }],
  ["communication", { title: "Collectives", meaning: "communication between ranks", target: "collectives" }],
  ["copies", { title: "Copies", meaning: "copies and fills on a device", target: "copies" }],
  ["data", { title: "Data loading", meaning: "the loader and its workers", target: "data" }],
  ["host", { title: "Host", meaning: "Python, ops on the CPU and launch calls", target: "host" }],
  ["launch", { title: "Launch delays", meaning: "from a launch to its work, and between kernels" }],
]);

export const causeTitle = (name: string) => CAUSES.get(name)?.title ?? name;

export const barOfCauses = (causes: CauseTime[]) => Object.fromEntries(causes.map(({ name, us }) => [name, us]));
