// Sorts what the user dropped or picked into the files that are uploaded.
import { downloadZip } from "client-zip";

/** Only traces can be the ranks of one run. */
const TRACE_NAME = /\.json(\.\w+)?$/i;
/** Each of these is a run by itself. A log folder can hold checkpoints too, which are not worth sending. */
const RUN_NAME = /(\.backspan|\.pb(\.gz)?|(tree|profile)[^/]*\.txt(\.gz)?|(snapshot|mem)[^/]*\.(pickle|pkl)(\.gz)?)$/i;
const TRACE_START = /"(traceEvents|schemaVersion|ph)"/;
const SNIFFED_BYTES = 65_536;

export interface Offer {
  /** Loose traces, which the user may join into one run. */
  traces: File[];
  /** Each of these becomes a run. */
  others: File[];
  /** The paths of the files in folders that are no profiles. */
  leftOut: string[];
}

export const joined = (offers: Offer[]): Offer => ({
  traces: offers.flatMap(({ traces }) => traces),
  others: offers.flatMap(({ others }) => others),
  leftOut: offers.flatMap(({ leftOut }) => leftOut),
});

export const offerOf = (files: File[]): Offer => ({
  traces: files.filter(({ name }) => TRACE_NAME.test(name)),
  others: files.filter(({ name }) => !TRACE_NAME.test(name)),
  leftOut: [],
});

export async function zipped(files: File[], name = `${files[0]!.name} and ${files.length - 1} more`): Promise<File> {
  return new File([await downloadZip(files).blob()], name);
}

export async function droppedOffer(transfer: DataTransfer): Promise<Offer> {
  const entries = [...transfer.items].filter(({ kind }) => kind === "file").map((item) => item.webkitGetAsEntry());
  const offers = [...transfer.files].map(async (file, index) => {
    const entry = entries[index];
    return entry?.isDirectory ? folderOffer(entry.name, await filesIn(entry)) : offerOf([file]);
  });
  return joined(await Promise.all(offers));
}

/** A folder's traces become one archive. The names of `files` are their paths. */
export async function folderOffer(folder: string, files: File[]): Promise<Offer> {
  const runs = files.filter(({ name }) => RUN_NAME.test(baseName(name)));
  const json = files.filter(({ name }) => TRACE_NAME.test(name));
  // Beside run files, JSON is more often a configuration than a trace.
  const traces = !runs.length || (await Promise.all(json.map(mayBeTrace))).includes(true) ? json : [];
  const taken = new Set([...runs, ...traces]);
  return {
    traces: [],
    others: [
      ...(traces.length ? [await zipped(traces, folder)] : []),
      ...runs.map((file) => new File([file], baseName(file.name))),
    ],
    leftOut: files.length ? files.filter((file) => !taken.has(file)).map(({ name }) => name) : [`${folder}/`],
  };
}

const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);

async function mayBeTrace(file: File): Promise<boolean> {
  return !/\.json$/i.test(file.name) || TRACE_START.test(await file.slice(0, SNIFFED_BYTES).text());
}

async function filesIn(entry: FileSystemEntry): Promise<File[]> {
  if (entry.isFile) {
    const path = entry.fullPath.slice(1);
    // Only the name of any other file is needed, and it may be unreadable.
    if (!TRACE_NAME.test(entry.name) && !RUN_NAME.test(entry.name)) return [new File([], path)];
    const file = await new Promise<File>((resolve, reject) => (entry as FileSystemFileEntry).file(resolve, reject));
    return [new File([file], path)];
  }
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const files: File[] = [];
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    if (!batch.length) return files.sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
    files.push(...(await Promise.all(batch.map(filesIn))).flat());
  }
}
