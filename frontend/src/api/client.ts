import createClient from "openapi-fetch";
import { offlineResponse, OFFLINE_REPORT } from "../offline/report";
import { PREFIX } from "./prefix";
import { inUsersWords, type Problem } from "./problems";
import type { paths } from "./schema.gen";
import { authorization } from "./token";

const MAX_RETRY_AFTER_S = 30;

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status?: number,
    /** This is set when the server is still preparing the answer, and says when to retry. */
    readonly retryAfterMs?: number,
  ) {
    super(message);
  }
}

/** Return whether the service, or its proxy, failed in a way that passes. */
export const isOutage = (error: unknown) => error instanceof ApiError && [502, 503, 504].includes(error.status ?? 503);

function refusal(status: number, body: unknown, header: (name: string) => string | null): ApiError {
  const { detail, problems } = (body ?? {}) as { detail?: string; problems?: Problem[] };
  // The server's own text tells a program how to send a token.
  if (status === 401 && header("WWW-Authenticate")) return new ApiError("You are not signed in.", status);
  const message = problems ? inUsersWords(problems) : (detail ?? `The server answered ${status}.`);
  const afterS = status === 503 ? header("Retry-After") : null;
  if (afterS === null) return new ApiError(message, status);
  return new ApiError(message, status, 1000 * Math.min(Math.max(Number(afterS) || 1, 1), MAX_RETRY_AFTER_S));
}

async function send(request: Request): Promise<Response> {
  for (const [name, value] of Object.entries(authorization())) request.headers.set(name, value);
  const response = await (
    OFFLINE_REPORT ? Promise.resolve(offlineResponse(OFFLINE_REPORT, request)) : fetch(request)
  ).catch(() => {
    throw new ApiError("The server cannot be reached.");
  });
  if (response.ok) return response;
  throw refusal(response.status, await response.json().catch(() => null), (name) => response.headers.get(name));
}

export const api = createClient<paths>({ baseUrl: PREFIX, fetch: send });

/** Return a reply's data. It is always there, because a failed request has already thrown. */
export async function dataOf<T>(reply: Promise<{ data?: T }>): Promise<T> {
  return (await reply).data as T;
}

/** Upload a file and return its run's id. This uses XMLHttpRequest because `fetch` reports no upload progress. */
export function uploadRun(file: File, project: string, onProgress: (share: number) => void): Promise<string> {
  const query = new URLSearchParams({ filename: file.name, project });
  const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  request.open("POST", `${PREFIX}/api/v1/runs?${query}`);
  const headers = { ...authorization(), "Content-Type": "application/octet-stream" };
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
  request.upload.onprogress = ({ loaded, total }) => onProgress(total ? loaded / total : 0);
  request.send(file);
  return new Promise((resolve, reject) => {
    request.onerror = () => reject(new ApiError("The server cannot be reached, or the file cannot be read."));
    request.onload = () => {
      const { id } = (request.response ?? {}) as { id?: string };
      if (id) resolve(id);
      else reject(refusal(request.status, request.response, (name) => request.getResponseHeader(name)));
    };
  });
}

/** Download a file through `fetch`, because a plain link cannot send the token. */
export async function download(path: string, stem: string): Promise<void> {
  const response = await send(new Request(PREFIX + path));
  const suffix = /filename="[^."]*(\.[^"]*)"/.exec(response.headers.get("Content-Disposition") ?? "")?.[1] ?? "";
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: stem.endsWith(suffix) ? stem : stem + suffix }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
