// What the options form holds, and how that becomes a job's options and back. The browser's history keeps the draft,
// so that Back and reload lose nothing.

const KINDS = ["cpu", "cuda"];
const isSet = (value) => value != null && value !== false && (typeof value !== "object" || Object.keys(value).length > 0);

/** `carried` holds the options of an earlier job that the form has no field for. `kept` names those still wanted. */
export function draftOf({ dims = {}, inputs, budget, threads, precision, device, device_model, backends = [], state = [], fresh, ...others }) {
  const carried = Object.fromEntries(Object.entries(others).filter(([, value]) => isSet(value)));
  return {
    dims: new Map(Object.entries(dims).map(([name, sizes]) => [name, [sizes].flat().join(", ")])),
    samples: [inputs ?? []].flat().map((digest) => ({ name: `Sample ${digest.slice(0, 8)}`, digest })),
    texts: { budget, threads, precision, device: device_model ?? device, state: state.join("\n") },
    ticks: { backends, specs: [], fresh: fresh ? ["Measure afresh"] : [], kept: Object.keys(carried) },
    carried,
  };
}

export const savedDraft = () => history.state?.draft;
export const saveDraft = (draft) => history.replaceState({ draft }, "");

/** `readings` are from `readDims`, and `kinds` maps the model of each live device to its kind. */
export function optionsOf({ samples, texts, ticks, carried }, readings, kinds) {
  const given = (name, convert = String) => (texts[name] ? convert(texts[name]) : undefined);
  const kept = Object.fromEntries(ticks.kept.map((name) => [name, carried[name]]));
  const digests = samples.map((sample) => sample.digest);
  return {
    ...kept,
    dims: Object.fromEntries([...readings].map(([name, { value }]) => [name, value])),
    inputs: digests.length > 1 ? digests : digests[0],
    budget: given("budget", Number),
    threads: given("threads", Number),
    precision: given("precision"),
    ...(KINDS.includes(texts.device) ? { device: texts.device } : { device: kinds.get(texts.device), device_model: given("device") }),
    state: given("state", (text) => text.split("\n").map((line) => line.trim()).filter(Boolean)),
    specs: [...(kept.specs ?? []), ...ticks.specs],
    backends: ticks.backends,
    fresh: ticks.fresh.length > 0,
  };
}
