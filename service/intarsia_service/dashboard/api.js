// The HTTP API. A token, where one is needed, travels in a cookie that scripts cannot read.

import { queryText } from "./address.js";

export class ApiError extends Error {
  constructor(status, body) {
    let detail = status ? `the service answered ${status}` : "the service does not answer; check that it is running";
    try {
      detail = JSON.parse(body).detail ?? detail;
    } catch {
      // A proxy's page, and not one of our problem documents.
    }
    super(detail);
    this.status = status;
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

export async function post(path, body) {
  return (await request(url(path), { method: "POST", ...(body && asJson(body)) })).json();
}

/** Streams a file from disk. Only XMLHttpRequest tells how far an upload has got. */
export function upload(method, address, file, onProgress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open(method, address);
    call.setRequestHeader("Content-Type", "application/octet-stream");
    call.upload.onprogress = (event) => onProgress(file, event.loaded / event.total);
    call.onerror = () => reject(new ApiError(0));
    call.onload = () =>
      call.status < 300 ? resolve(JSON.parse(call.response)) : reject(new ApiError(call.status, call.response));
    call.send(file);
  });
}

/** Calls `refresh` every second, while the view is open and in sight and until it answers false. */
export function poll(signal, refresh) {
  setTimeout(async () => {
    if (signal.aborted) return;
    // After a failure the last good figures stay up, and the next turn tries again.
    if (document.hidden || (await refresh().catch(() => true)) !== false) poll(signal, refresh);
  }, 1000);
}
