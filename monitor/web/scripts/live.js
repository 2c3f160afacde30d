// The live page: it asks `divmon ui` for its resources every few seconds, and sends it reviews.

import { currentAddress, element, linkHere, site } from "./parts/address.js";
import { WINDOWS } from "./parts/pieces.js";
import { counted, html, moment } from "./parts/text.js";
import { loadPage } from "./router.js";
import { fill, leftOut, listen, showPage } from "./screen.js";

const EVERY_MS = 3000;
const PATIENCE_MS = 20000;
const REVIEWER = "divmon reviewer";
let paused = false;
let sending = false;
let aimedAt = -Infinity;
let refreshes = 0;
let drawnAddress = null;
let listing = { cursor: "", rows: new Map() };

class NoAnswer extends Error {}

// Without the login, which a browser refuses in an address that it fetches.
const request = (address, options) =>
  fetch(new URL(address, location.origin + location.pathname), {
    signal: AbortSignal.timeout(PATIENCE_MS),
    ...options,
  });

async function resource(name, key = "") {
  const response = await request(`data/${name}?key=${encodeURIComponent(key)}`).catch(() => null);
  if (response?.status === 401) {
    throw new NoAnswer("divmon ui no longer accepts your token. Reload the page, and give the new one.");
  }
  const found = response?.ok && (await response.json().catch(() => null));
  if (!found) throw new NoAnswer("divmon ui does not answer. It is asked again every few seconds.");
  return found;
}

/** @type {import("./router.js").Source} */
const served = {
  status: () => resource("status"),
  fleet: (window) => resource("fleet", window),
  groups: () => resource("groups"),
  story: (id) => resource("story", id),
  // Each answer is laid over the rows that it was asked against, so answers that overtake each other do no harm.
  async rows() {
    const before = listing;
    const answer = await resource("rows", before.cursor);
    const rows = new Map(answer.all ? [] : before.rows);
    for (const row of answer.rows) {
      rows.delete(row.id);
      rows.set(row.id, row);
    }
    listing = { cursor: answer.cursor, rows };
    return [...rows.values()];
  },
};

function statusLines(timeless) {
  const isBrief = (each) => !each.warning && !each.detail;
  const windowLink = ({ key, seconds, label }) => html`<a href="${linkHere({ window: key, page: null })}"
    ${seconds === site.window && html`aria-current="true"`}>${label}</a>`;
  const condition = ({ headline, detail, warning }) =>
    html`<p class="notice ${warning && "warning"}"><b>${headline}</b> ${detail}</p>`;
  const unreadable = ([topic, count]) => html`<p class="notice warning">Left out: ${counted(count, "record")} on
    ${topic} that this release cannot read. Upgrade divmon ui, and let no other program write there.</p>`;
  const since = site.figures_since;
  const isShort = !timeless && since && (!site.window || since > site.now - site.window);
  const earlier = site.filling ? "Earlier outcomes are being read." : "The topic holds more than this page reads.";
  return html`<div class="bar">
    <p>${site.conditions.filter(isBrief).map((each) => `${each.headline} · `)}${moment(site.now).slice(11)} UTC</p>
    ${!timeless && html`<nav class="windows" aria-label="Time window">${WINDOWS.map(windowLink)}</nav>`}</div>
    ${site.conditions.filter((each) => !isBrief(each)).map(condition)}
    ${isShort && html`<p class="notice">Figures start at ${moment(since)}. ${earlier}</p>`}
    ${Object.entries(site.unreadable).map(unreadable)}`;
}

function limits() {
  const byId = "Looking up a session by its id finds it on the topics.";
  const skipped = html`<p>Lists start from the newest records that were there when divmon ui started. ${byId}</p>`;
  return html`${site.skipped && skipped}${leftOut(byId)}`;
}

// A row must not move while the reader reaches for it, nor text change while it is selected. A review is of the flags
// that the reader has read, so those must not change under it either.
function inUse() {
  const selection = getSelection();
  if (document.querySelector("#review:not(.settled):is(:hover, :focus-within)"))
    return "Holding still while you review";
  if (selection && !selection.isCollapsed && element("main").contains(selection.anchorNode)) {
    return "Not refreshing while text is selected";
  }
  return performance.now() - aimedAt < 1500 ? "Holding still while you choose" : "";
}

function say(id, text) {
  Object.assign(element(id), { textContent: text, hidden: !text });
}

// What the status line last said of the monitor is no longer known, so it goes.
function cutOff(error) {
  if (!(error instanceof NoAnswer)) throw error;
  say("offline", `${error.message} This page shows only the past.`);
  element("status").hidden = true;
}

// `asked` says what the reader did to get it: "link", "sort" or "review".
async function refresh(asked) {
  const address = currentAddress();
  const forced = asked || address !== drawnAddress;
  if ((paused || document.hidden || sending) && !forced) return;
  const turn = ++refreshes;
  const draw = await loadPage(address, served).catch(cutOff);
  if (!draw || turn !== refreshes || (paused && !forced)) return;
  const page = draw();
  say("offline", "");
  element("status").hidden = false;
  fill("status", statusLines(page.timeless));
  fill("limits", limits());
  const held = forced ? "" : inUse();
  if (!paused) say("held", held);
  if (!held) showPage(page, asked);
  drawnAddress = address;
}

// A page that is slow to load is asked for less often.
async function loop() {
  const started = performance.now();
  await refresh().finally(() =>
    setTimeout(loop, Math.max(EVERY_MS, Math.min(3 * (performance.now() - started), 10000))),
  );
}

async function whyRefused(response) {
  if (!response) return "divmon ui did not answer, so the review may not be written.";
  if (!response.ok && response.status !== 409) return `The review failed: ${await response.text()}`;
  const { changed } = await response.json();
  if (!changed) return "";
  return `${counted(changed, "flag")} changed since the page showed it, and got no review. Read it again, then review.`;
}

async function sendReview(button) {
  const { form } = button;
  if (sending || button.ariaDisabled === "true" || !form.reportValidity()) return;
  const fields = Object.fromEntries(new FormData(form));
  const revisions = JSON.parse(decodeURIComponent(button.dataset.revisions));
  const body = JSON.stringify({ ...fields, revisions, decision: button.value });
  site.reviewer = fields.by;
  remembered((storage) => storage.setItem(REVIEWER, fields.by));
  sending = true;
  form.ariaBusy = "true";
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await request("review", { method: "POST", headers, body }).catch(() => null);
    say("refused", await whyRefused(response));
    if (response?.ok) form.elements.note.value = "";
    await refresh("review");
  } finally {
    sending = false;
    form.ariaBusy = null;
  }
}

// A browser may be set to refuse a page its storage.
function remembered(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function togglePause() {
  paused = !paused;
  element("pause").textContent = paused ? "Resume" : "Pause";
  say("held", paused ? "Paused: this page shows only the past" : "");
  refresh();
}

function noteAim(event) {
  const moved = event.type === "keydown" || event.movementX || event.movementY;
  if (moved && event.target.closest?.("table")) aimedAt = performance.now();
}

site.reviewer = remembered((storage) => storage.getItem(REVIEWER)) ?? site.reviewer;
listen((address, how) => {
  history[how === "sort" ? "replaceState" : "pushState"](null, "", address);
  say("refused", "");
  refresh(how);
});
element("pause").hidden = false;
element("pause").addEventListener("click", togglePause);
// The second click of a double one would review flags that came up only after the first.
addEventListener("click", ({ target, detail }) => {
  if (target instanceof HTMLButtonElement && target.matches("#review button") && detail < 2) sendReview(target);
});
addEventListener("pointermove", noteAim);
addEventListener("keydown", noteAim);
addEventListener("popstate", () => refresh());
document.addEventListener("visibilitychange", () => refresh());
loop();
