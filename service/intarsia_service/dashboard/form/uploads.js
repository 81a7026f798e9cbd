// Sends files, and shows in `outlet` how far they have got. Leaving the view ends an upload.

import { post, upload, url } from "../api.js";
import { h, put } from "../dom.js";

const MODEL_FILE = /\.(onnx|mlir|mlirbc|stablehlo)$/i;

function send(method, address, file, outlet, signal) {
  const progress = h("progress", { "aria-label": "Uploaded" });
  put(outlet, h("p", { role: "status" }, `Uploading ${file.name}…`), progress);
  return upload(method, address, file, (fraction) => (progress.value = fraction || 0), signal).finally(() => put(outlet));
}

export async function uploadBlob(file, outlet, signal) {
  if (!crypto.subtle) throw new Error(`browsers hash files only on HTTPS or localhost; send ${file.name} with “intarsia tune --server”`);
  const content = await file.arrayBuffer().catch(() => {
    throw new Error(`${file.name} is too large for a browser to hash; send it with “intarsia tune --server”`);
  });
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  const digest = [...hash].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  await send("PUT", url(`/blobs/${digest}`), file, outlet, signal);
  return digest;
}

export async function uploadModel(files, outlet, signal) {
  if (files.length === 1) return send("POST", url("/graphs", { name: files[0].name }), files[0], outlet, signal);
  const models = files.filter((file) => MODEL_FILE.test(file.name));
  if (models.length !== 1) throw new Error("choose one model, together with its weight files");
  const weights = {};
  for (const file of files) if (file !== models[0]) weights[file.name] = await uploadBlob(file, outlet, signal);
  return post("/graphs", { name: models[0].name, model: await uploadBlob(models[0], outlet, signal), weights }, signal);
}

/** The input is emptied each time, so that the same file, once mended, can be chosen again. */
export function fileInput(attributes, onChoose) {
  const onchange = ({ target }) => {
    const files = [...target.files];
    target.value = "";
    if (files.length) onChoose(files);
  };
  return h("input", { type: "file", multiple: true, ...attributes, onchange });
}
