// Reads what is typed for a model's dimensions, and says how it was read. The forms are those of `--dim`.

const MOST = 2 ** 31 - 1;
const FORMS = "Write a size (8), a list (1, 4, 8), a range (1..512 or 64..960/32), or a sum of other dimensions (past+seq).";

class Misread extends Error {}

function refuse(problem) {
  throw new Misread(problem);
}

const figure = (size) => size.toLocaleString("en");
const listed = (sizes) => new Intl.ListFormat("en-GB").format(sizes.map(String));

function whole(text) {
  if (!/^\d+$/.test(text)) refuse(FORMS);
  if (/^0\d/.test(text)) refuse("Commas separate sizes, so write a thousand as 1000, and put no zero in front.");
  return Number(text);
}

function readList(text, sampled) {
  const sizes = [...new Set(text.split(",").map((each) => whole(each.trim())))];
  if (sizes.includes(0)) refuse("A size must be 1 or more.");
  if (sizes.length > 1) return { value: sizes, high: Math.max(...sizes), text: `${sizes.length} sizes: ${listed(sizes)}` };
  if (sampled.some((size) => size !== sizes[0])) refuse(`The samples have ${listed(sampled)}. Empty this field, or attach other samples.`);
  return { value: sizes[0], high: sizes[0], text: `One size: ${figure(sizes[0])}` };
}

function readRange(text, sampled) {
  const [ends, stepText = "1", ...more] = text.split("/");
  const [low, high, ...rest] = ends.split("..").map((each) => whole(each.trim()));
  const step = whole(stepText.trim());
  if (rest.length || more.length) refuse(FORMS);
  if (!step || low % step || high % step) refuse("Both ends of a range must be multiples of its step.");
  if (low > high || !high) refuse("A range goes from its lower end to its upper end, which must be 1 or more.");
  if (sampled.some((size) => size < low || size > high || size % step)) refuse(`The samples have ${listed(sampled)}, which this range must hold.`);
  const [suffix, each] = step > 1 ? [`/${step}`, `multiple of ${figure(step)}`] : ["", "size"];
  return { value: `${low}..${high}${suffix}`, high, text: `Every ${each} from ${figure(low)} to ${figure(high)}` };
}

function readSum(text, highOf) {
  const signed = text.replace(/-\s*(?=\d+\s*(\+|$))/g, "+-"); // only a number can be subtracted, since a name may hold a hyphen
  const terms = signed.split("+").map((term) => term.split("*").map((factor) => factor.trim()));
  const isNumber = (factor) => /^-?\d+$/.test(factor);
  if (terms.flat().every(isNumber)) refuse(FORMS);
  const size = (factor) => (isNumber(factor) ? Number(factor) : highOf(factor));
  const high = terms.reduce((sum, term) => sum + term.reduce((product, factor) => product * size(factor), 1), 0);
  if (high < 1) refuse("A size must be 1 or more.");
  return { value: text, high, text: `Follows ${terms.map((term) => term.join(" × ")).join(" + ").replaceAll("+ -", "− ")}, up to ${figure(high)}` };
}

function readBlank(name, sampled) {
  if (sampled.length > 1) {
    const range = readRange(`${sampled[0]}..${sampled.at(-1)}`, sampled);
    return { ...range, text: `${range.text}, as in the samples` };
  }
  if (sampled.length) return { high: sampled[0], text: `One size: ${figure(sampled[0])}, as in the samples` };
  if (/batch/i.test(name)) return { value: 1, high: 1, text: "One size: 1, unless you give another" };
  refuse("Give a size, or attach samples.");
}

/**
 * `typed` maps each dimension to its text, and `samples` are the sizes that each sample file gives. A reading has a
 * `problem`, or else the `value` to send, the highest size that it allows, and a `text` that spells it out.
 */
export function readDims(typed, samples) {
  const read = (name, within) => {
    const text = typed.get(name).trim();
    const sampled = [...new Set(samples.filter((dims) => Object.hasOwn(dims, name)).map((dims) => dims[name]))].sort((a, b) => a - b);
    const highOf = (other) => {
      if (!typed.has(other)) refuse(FORMS);
      if ([...within, name].includes(other)) refuse("A size cannot follow from itself.");
      return reading(other, [...within, name]).high ?? refuse(`First give ${other} a size.`);
    };
    if (!text) return readBlank(name, sampled);
    if (text.includes("..")) return readRange(text, sampled);
    return /^[\d\s,]+$/.test(text) ? readList(text, sampled) : readSum(text, highOf);
  };
  const reading = (name, within = []) => {
    try {
      const found = read(name, within);
      return found.high > MOST ? { problem: `A size must be at most ${figure(MOST)}.` } : found;
    } catch (error) {
      if (error instanceof Misread) return { problem: error.message };
      throw error;
    }
  };
  return new Map([...typed.keys()].map((name) => [name, reading(name)]));
}
