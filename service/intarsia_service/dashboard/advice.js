// The service's messages, reworded for someone at a form. They read "field: cause; remedy", and the remedy is often
// an option of the command or a route of the API.

import { sentence } from "./format.js";

const FIELD = /^(body|dims|inputs|sample|weights|model|graph_id|device(?:_model)?|threads|precision|budget|backends|specs|state|shape|cursor)(?:\.(.+?)(?:\.(?:sizes?|range or formula|blobs?|\d+))*|\[.*?\])?: (?:Value error, )?/;
const UNLABELLED = ["body", "weights", "model", "graph_id"]; // no field of a form stands for these
const LABELS = { dims: "sizes", inputs: "sample inputs", sample: "sample inputs", device_model: "device", cursor: "page" };
const REMEDIES = [
  [/--fresh/, "choose Measure afresh when the device is idle"],
  [/--precision.*--device/, "choose another Precision, or a GPU under Device"],
  [/--precision/, "choose another Precision"],
  [/--dim.*--inputs/, "check the sizes under Dimensions against the Sample inputs"],
  [/--dim/, "check the sizes under Dimensions"],
  [/--inputs/, "attach Sample inputs that the model can run on"],
  [/--device/, "choose another Device"],
  [/--backend/, "tick other Backends"],
  [/--state/, "check the pairs under State"],
  [/--tolerance/, "try another Precision, or attach realistic Sample inputs"],
  [/`weights`/, "choose the model together with all its weight files"],
  [/from the manifest/, "choose only the model and its weight files"],
  [/\/v1\/(graphs|blobs)/, "upload it again"],
  [/\/v1\/specs/, "tick another spec"],
];

function relabelled(clause) {
  const [prefix, field, member] = clause.match(FIELD) ?? [];
  const rule = field === "shape" ? "give whole numbers, as in 1×64×56×56" : "this cannot be read";
  const text = clause.slice(prefix?.length).replace(/^String should match pattern .*/s, rule).replace(/^(Input|String) should/, "it should");
  if (!field || UNLABELLED.includes(field)) return text;
  return `${field === "dims" && member ? `the size of ${member}` : (LABELS[field] ?? field)}: ${text}`;
}

export function reworded(message) {
  const [cause, ...remedies] = message.split("; ").map(relabelled);
  const ending = remedies.length && message.endsWith(".") ? "." : "";
  return [cause, ...remedies.map((remedy) => REMEDIES.find(([sign]) => sign.test(remedy))?.[1] ?? remedy)].join("; ").replace(/\.?$/, (stop) => stop || ending);
}

export const advice = (message) => sentence(reworded(message));
