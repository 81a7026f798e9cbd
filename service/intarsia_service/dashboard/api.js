// The HTTP API. A token, where one is needed, travels in a cookie that scripts cannot read.

import { queryText } from "./address.js";

export class ApiError extends Error {
  constructor(status, body) {
    let detail;
    try {
      detail = JSON.parse(body).detail;
    } catch {
      // No answer, or a proxy's page, and not one of our problem documents.
    }
    const away = !detail && (!status || status >= 502);
    super(detail ?? (away ? "the service does not answer; check that it is running" : `the service answered ${status}`));
    Object.assign(this, { status, away });
  }
}

export const url = (path, query = {}) => `v1${path}${queryText(query)}`;

export async function request(address, options) {
  const response = await fetch(address, options).catch((error) => {
    throw error.name === "AbortError" ? error : new ApiError(0);
  });
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response;
}

export const asJson = (body) => ({ headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export async function get(path, query, signal) {
  return (await request(url(path, query), { signal })).json();
}

export async function post(path, body, signal) {
  return (await request(url(path), { method: "POST", ...(body && asJson(body)), signal })).json();
}

/** Gives a function that starts jobs. Asked twice for the same, as after a lost answer, the service makes one job. */
export function jobStarter(signal) {
  const keys = new Map();
  return async (job) => {
    const { headers, body } = asJson(job);
    if (!keys.has(body)) keys.set(body, crypto.getRandomValues(new Uint32Array(4)).join("-")); // randomUUID needs HTTPS
    return (await request(url("/jobs"), { method: "POST", headers: { ...headers, "Idempotency-Key": keys.get(body) }, body, signal })).json();
  };
}

/** The file is asked for first, so that a refusal is thrown and is not saved as a file. */
export async function download(address) {
  await (await request(address)).body.cancel();
  Object.assign(document.createElement("a"), { href: address, download: "" }).click();
}

/** Streams a file from disk. Only XMLHttpRequest tells how far an upload has got. */
export function upload(method, address, file, onProgress, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const call = new XMLHttpRequest();
    call.open(method, address);
    call.setRequestHeader("Content-Type", "application/octet-stream");
    call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    call.onerror = () => reject(new ApiError(0));
    call.onabort = () => reject(signal.reason);
    call.onload = () =>
      call.status < 300 ? resolve(JSON.parse(call.response)) : reject(new ApiError(call.status, call.response));
    signal.addEventListener("abort", () => call.abort());
    call.send(file);
  });
}

/** If the error came of an outage, calls back when that is over, as long as `wanted()` holds. */
export async function afterOutage(error, wanted, callback) {
  const isReady = () => request(error.away ? "healthz" : "readyz").then(() => true, () => false);
  if (!error.away && (error.status !== 503 || (await isReady()))) return;
  do await new Promise((resolve) => setTimeout(resolve, 1000));
  while (wanted() && !(await isReady()));
  if (wanted()) callback();
}
