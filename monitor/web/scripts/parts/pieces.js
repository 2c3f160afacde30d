// Small pieces that several pages share.

import { link, site } from "./address.js";
import { CONCERNS, SIGNALS } from "./terms.js";
import { html, joined, percent, wrappable } from "./text.js";

export const WINDOWS = [
  { key: "5m", seconds: 300, label: "5 minutes" },
  { key: "1h", seconds: 3600, label: "1 hour" },
  { key: "24h", seconds: 86400, label: "24 hours" },
  { key: "all", seconds: null, label: "All time" },
];

export const section = (id, title, ...body) =>
  html`<section id="${id}">${title && html`<h2>${title}</h2>`}${body}</section>`;
export const note = (...text) => html`<p class="note">${text}</p>`;
export const aside = (...text) => html`<span class="note">${text}</span>`;
export const small = (...text) => html`<small>${text}</small>`;
export const empty = (...text) => html`<p class="empty">${text}</p>`;
export const notice = (id, ...text) => html`<p class="notice" id="${id}">${text}</p>`;
export const searchNotice = () => notice("searching", "Searching the topics for this session's earlier records.");
export const badge = (text, alarming = false) => html`<span class="badge ${alarming && "alarm"}">${text}</span>`;
export const named = (name) => html`<span class="name">${name}</span>`;
export const code = (text) => html`<code>${text}</code>`;
export const configLine = (line) => html`<code class="config">${line}</code>`;
export const fact = (name, ...text) => html`<dt>${name}</dt><dd>${text}</dd>`;

export const anchor = (address, text, kind) => html`<a class="${kind}" href="${address}">${text}</a>`;
export const agentLink = (name) => anchor(link("agent", { name }), wrappable(name), "name");
export const sessionLink = (id) => anchor(link("session", { id }), wrappable(id), "name");
// With an agent, it leads to that agent's sessions that diverged on the tool.
export const toolLink = (tool, agent) =>
  anchor(agent ? link("sessions", { agent, tool }) : link("tool", { name: tool }), wrappable(tool), "tool");

export function crumbs(...links) {
  const trail = [anchor(link(""), "Fleet"), ...links.filter(Boolean)];
  return html`<nav class="crumbs" aria-label="Up">${joined(trail, " › ")}</nav>`;
}

// A message that was written for a terminal: it may start in lower case, and has commands between backticks.
export const sentence = (text) =>
  `${text[0].toUpperCase()}${text.slice(1)}.`.split("`").map((part, index) => (index % 2 ? code(part) : part));

export const holds = (level) => level !== "none" && level !== "low"; // as a gate does
export const severity = (level) => badge(level, holds(level));
export const concerns = (names) =>
  joined(names.map((name) => html`<b class="concern" title="${CONCERNS.meaning(name)}">${CONCERNS.name(name)}</b>`));

export const share = (rate) => html`<span class="whole"><b class="rate">${percent(rate)}</b>${meter(rate)}</span>`;
const meter = (rate) => html`<svg class="meter" aria-hidden="true"><rect class="track" width="100%" height="100%"/>
  <rect width="${(100 * (rate ?? 0)).toFixed(1)}%" height="100%"/></svg>`;

export function period() {
  const label = WINDOWS.find((each) => each.seconds === site.window)?.label.replace(/^1 /, "");
  return site.window && [" ", aside(`in the last ${label}`)];
}

export const tile = (label, figure, detail, alarming = false) =>
  html`<div class="${alarming && "alarm"}"><span>${label}</span><b>${figure}</b><small>${detail}</small></div>`;
export const tiles = (...each) => html`<div class="tiles" id="tiles">${each}</div>`;

// What a drift episode changed.
export function change({ first: drift }) {
  const levels = drift.state === "started" ? ` from ${percent(drift.baseline)} to ${percent(drift.current)}` : "";
  const domain = drift.domain === null ? "" : ` in ${drift.domain}`;
  const version = drift.version ? `, with version ${drift.version}` : "";
  return `${SIGNALS.name(drift.signal)} ${drift.direction}${levels}${domain}${version}`;
}
