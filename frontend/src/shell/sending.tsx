// Sends uploads, and says how each one ended.
import { QueryObserver } from "@tanstack/react-query";
import { linkOptions, useRouter } from "@tanstack/react-router";
import { useRef, useState } from "react";
import { uploadRun } from "../api/client";
import { noticeSignOut, queryClient, runQuery } from "../api/queries";
import { counted } from "../ui/format";
import { tell, tellFailure } from "../ui/notices";
import { zipped } from "./files";
import type { Upload } from "./UploadDialog";

/** Return the function that sends an upload, and the share that is sent of those under way, if any is. */
export function useSending(): [send: (upload: Upload) => void, share: number | undefined] {
  const router = useRouter();
  const [shares, setShares] = useState(new Map<Upload, number>());
  const underWay = useRef(new Set<Upload>());

  async function send(upload: Upload) {
    const report = (share: number) => setShares((before) => new Map(before).set(upload, share));
    const page = router.state.location.href;
    // The run opens by itself only for a user who has done nothing else since.
    let isAwaited = underWay.current.size === 0;
    const listening = new AbortController();
    for (const type of ["input", "keydown"]) addEventListener(type, () => (isAwaited = false), listening);
    underWay.current.add(upload);
    report(0);
    const sent = await sendFiles(upload, report);
    await queryClient.invalidateQueries({ queryKey: ["runs"] });
    listening.abort();
    underWay.current.delete(upload);
    setShares((before) => new Map([...before].filter(([one]) => one !== upload)));
    const [first] = sent.runs;
    if (!first) return;
    const isUndisturbed =
      !underWay.current.size && page === router.state.location.href && !document.querySelector("dialog");
    const target =
      sent.runs.length > 1
        ? linkOptions({ to: "/", search: { project: upload.project } })
        : linkOptions({ to: "/runs/$runId", params: { runId: first.id }, search: { rank: undefined } });
    if (isAwaited && isUndisturbed && sent.isWhole) return router.navigate(target);
    for (const run of sent.runs) tellIfUnreadable(run);
    tell(
      <>
        Uploaded {sent.runs.length > 1 ? counted(sent.runs.length, "file") : first.name}.{" "}
        <a
          href={router.buildLocation(target).publicHref}
          onClick={(event) => {
            event.preventDefault();
            void router.navigate(target);
          }}
        >
          {sent.runs.length > 1 ? "Show the runs" : "Open the run"}
        </a>
      </>,
    );
  }

  const share = shares.size ? [...shares.values()].reduce((a, b) => a + b) / shares.size : undefined;
  return [(upload) => void send(upload), share];
}

/** The server reads a file after it has taken it, and the user is on another page by then. */
function tellIfUnreadable({ id, name }: { id: string; name: string }): void {
  const observer = new QueryObserver(queryClient, { ...runQuery(id), refetchIntervalInBackground: true });
  const stop = observer.subscribe(({ data, isError }) => {
    if (data?.status === "failed") tellFailure(`${name} could not be read. ${data.error ?? ""}`);
    if (isError || (data && data.status !== "processing")) stop();
  });
}

async function sendFiles({ offer: { traces, others }, project, joinsTraces }: Upload, report: (share: number) => void) {
  const groups = [...(joinsTraces ? [traces] : traces.map((file) => [file])), ...others.map((file) => [file])];
  const runs: { id: string; name: string }[] = [];
  const problems: string[] = [];
  for (const [index, group] of groups.entries()) {
    try {
      const file = group.length > 1 ? await zipped(group) : group[0]!;
      const id = await uploadRun(file, project, (share) => report((index + share) / groups.length));
      runs.push({ id, name: file.name });
    } catch (cause) {
      noticeSignOut(cause as Error);
      problems.push(`${group[0]!.name}: ${(cause as Error).message}`);
    }
  }
  if (problems.length) tellFailure(problems.join("\n"));
  return { runs, isWhole: !problems.length };
}
