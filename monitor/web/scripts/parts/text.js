// Users' text and figures as HTML. `html` escapes whatever it did not make itself.

class Html {
  constructor(text) {
    this.text = text;
  }
}

const ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#39;" };
const JOINING = String.raw`[\p{scx=Arab}\p{scx=Syrc}\p{scx=Mong}\u0900-\u0dff]`;
// The first group is what needs its invisible characters: an emoji, or a joiner in a script that is spelled with them.
const INVISIBLE = new RegExp(String.raw`(\p{RGI_Emoji}|${JOINING}[\u200c\u200d])|[[\p{C}\p{Z}\p{DI}]--[ ]]`, "gv");

function codePoint(char) {
  const code = char.codePointAt(0).toString(16);
  const [mark, digits] = code.length <= 2 ? ["x", 2] : code.length <= 4 ? ["u", 4] : ["U", 8];
  return { "\n": "\\n", "\t": "\\t", "\r": "\\r" }[char] ?? `\\${mark}${code.padStart(digits, "0")}`;
}

// Control and direction characters are spelled out, so that one name cannot pass for another.
export const printable = (text) =>
  /^[ -~]*$/.test(text) ? text : text.replace(INVISIBLE, (char, kept) => kept ?? codePoint(char));

function escaped(value) {
  if (value instanceof Html) return value.text;
  if (Array.isArray(value)) return value.map(escaped).join("");
  if (value === null || value === undefined || value === false) return "";
  return printable(String(value)).replace(/[&<>"']/g, (char) => ESCAPES[char]);
}

export const html = (parts, ...values) =>
  new Html(parts.reduce((text, part, index) => text + escaped(values[index - 1]) + part));
/** @type {(items: any[], between?: unknown) => any[]} */
export const joined = (items, between = ", ") => items.flatMap((item, index) => (index ? [between, item] : [item]));
// A long name may wrap after a separator, which reads better than a break inside a word.
export const wrappable = (name) => (name.length > 24 ? joined(name.split(/(?<=[/_])(?=[a-z])/i), html`<wbr>`) : name);
export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

const NUMBERS = new Intl.NumberFormat("en-US");
export const number = (value) => NUMBERS.format(value);
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

// Never 0% or 100% for a rate that is only close to it.
export function percent(value) {
  if (value === null || value === undefined) return "n/a";
  if (value === 0 || value === 1) return `${100 * value}%`;
  if (value > 0 && value < 0.0005) return "<0.1%";
  return value >= 0.9995 && value < 1 ? ">99.9%" : `${(100 * value).toFixed(1).replace(/^-(0\.0)$/, "$1")}%`;
}

const LAST_SECOND = 253402300799; // of the year 9999
export const moment = (ts) =>
  new Date(1000 * Math.min(Math.max(ts, 0), LAST_SECOND)).toISOString().slice(0, 19).replace("T", " ");

// Marks each of the values in the text, whatever its case and its spacing.
export function marked(text, values) {
  const spelled = (value) => Array.from(value.replace(/\s/g, ""), (char) => char.replace(/[^\p{L}\p{N}]/u, literal));
  const literal = (char) => `\\u{${char.codePointAt(0).toString(16)}}`;
  const patterns = values.filter((value) => value.trim() && value.length < 500).map(spelled);
  if (!patterns.length) return text;
  const any = new RegExp(`(${patterns.map((chars) => chars.join("[ -]?")).join("|")})`, "iu");
  return text.split(any).map((part, index) => (index % 2 ? html`<mark>${part}</mark>` : part));
}
