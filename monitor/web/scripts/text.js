// Users' text, figures and addresses as HTML. `html` escapes whatever it did not make itself.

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
const printable = (text) => (/^[ -~]*$/.test(text) ? text : text.replace(INVISIBLE, (char, kept) => kept ?? codePoint(char)));

function escaped(value) {
  if (value instanceof Html) return value.text;
  if (Array.isArray(value)) return value.map(escaped).join("");
  if (value === null || value === undefined || value === false) return "";
  return printable(String(value)).replace(/[&<>"']/g, (char) => ESCAPES[char]);
}

const html = (parts, ...values) => new Html(parts.reduce((text, part, index) => text + escaped(values[index - 1]) + part));
const joined = (items, between = ", ") => items.flatMap((item, index) => (index ? [between, item] : [item]));
// A long name may wrap after a separator, which reads better than a break inside a word.
const wrappable = (name) => (name.length > 24 ? joined(name.split(/(?<=[/_])(?=[a-z])/i), html`<wbr>`) : name);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

const NUMBERS = new Intl.NumberFormat("en-US");
const number = (value) => NUMBERS.format(value);
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

// Never 0% or 100% for a rate that is only close to it.
function percent(value) {
  if (value === null || value === undefined) return "n/a";
  if (value === 0 || value === 1) return `${100 * value}%`;
  if (value > 0 && value < 0.0005) return "<0.1%";
  return value >= 0.9995 && value < 1 ? ">99.9%" : `${(100 * value).toFixed(1).replace(/^-(0\.0)$/, "$1")}%`;
}

const LAST_SECOND = 253402300799; // of the year 9999
const moment = (ts) => new Date(1000 * Math.min(Math.max(ts, 0), LAST_SECOND)).toISOString().slice(0, 19).replace("T", " ");

// Relative on the live page, so that a proxy may serve it under a path of its own.
function link(path, query = {}) {
  const given = Object.entries({ window: site.chosen_window, ...query }).filter(([, value]) => value !== null && value !== undefined);
  const search = given.map(([name, value]) => `${name}=${encodeURIComponent(value)}`).join("&");
  return `${site.live ? "./" : "#/"}${path}${search && "?"}${search}`;
}
