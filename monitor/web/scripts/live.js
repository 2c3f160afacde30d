// Refreshes the page by changing only what differs, so that scrolling, focus, typing and open sections all stay.

const EVERY_MS = 3000;
const PATIENCE_MS = 20000;
const byId = (id) => document.getElementById(id);
let paused = false;
let aimedAt = -Infinity;
let refreshes = 0;

// A link is never changed into another, so Enter opens what the reader chose.
const same = (a, b) => a.nodeName === b.nodeName && a.id === b.id && a.href === b.href;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh)) return;
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const kept = child.id ? siblingLike(child, next) : next && same(next, child) && next;
    if (!kept) {
      old.insertBefore(child, next);
      continue;
    }
    while (next !== kept) next = removed(next);
    patch(kept, child);
    next = kept.nextSibling;
  }
  while (next) next = removed(next);
}

function siblingLike(fresh, node) {
  while (node && !same(node, fresh)) node = node.nextSibling;
  return node;
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// The focus follows its link to the link's new row. What is open or typed stays so, also if it has moved.
function update(main) {
  const focused = document.activeElement;
  const within = focused.closest("section")?.id;
  const open = [...document.querySelectorAll("section:has(details[open])")].map((each) => each.id);
  const typed = [...document.querySelectorAll("#review input")].map((input) => [input.name, input.value]);
  patch(byId("main"), main);
  for (const [name, value] of byId("review") ? typed : []) byId("review").elements[name].value = value;
  for (const id of open) byId(id)?.querySelector("details")?.setAttribute("open", "");
  if (!focused.isConnected) [...(byId(within)?.querySelectorAll("a") ?? [])].find((each) => each.href === focused.href)?.focus({ preventScroll: true });
}

// A row must not move while the reader reaches for it, nor text change while it is selected. A review is of the flag
// that the reader has read, so that must not change under it either.
function inUse() {
  const selection = getSelection();
  if (document.querySelector("#review:hover, #review:focus-within")) return "Holding still while you review";
  if (!selection.isCollapsed && byId("main").contains(selection.anchorNode)) return "Not refreshing while text is selected";
  return performance.now() - aimedAt < 1500 ? "Holding still while you choose" : "";
}

function say(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

// What the status line last said of the monitor is no longer known, so it goes.
function cutOff(why) {
  say("offline", `${why} This page shows only the past.`);
  byId("status").hidden = true;
}

const request = (address, options) => fetch(new URL(address, location.origin + location.pathname), { signal: AbortSignal.timeout(PATIENCE_MS), ...options });

async function refresh(forced) {
  if ((paused || document.hidden) && !forced) return;
  const turn = ++refreshes;
  const response = await request(location.search).catch(() => null);
  const fresh = new DOMParser().parseFromString((await response?.text().catch(() => "")) ?? "", "text/html");
  if (turn !== refreshes || (paused && !forced)) return;
  if (response?.status === 401) return cutOff("divmon ui no longer accepts your token. Reload the page, and give the new one.");
  if (!fresh.getElementById("data")) return cutOff("divmon ui does not answer. It is asked again every few seconds.");
  say("offline", "");
  for (const id of ["status", "limits"]) patch(byId(id), fresh.getElementById(id));
  const held = forced ? "" : inUse();
  if (!paused) say("held", held);
  if (held) return;
  const data = dataOf(fresh);
  site = data.site;
  update(draw(data.page));
}

async function loop() {
  await refresh().finally(() => setTimeout(loop, EVERY_MS));
}

async function review(form, decision) {
  if (!form.reportValidity() || form.inert) return;
  const fields = { ...Object.fromEntries(new FormData(form)), decision, session_id: decodeURIComponent(form.dataset.session), revision: form.dataset.revision };
  form.inert = true;
  const response = await request("review", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) }).catch(() => null);
  say("refused", response?.ok ? "" : response ? `The review failed: ${await response.text()}` : "divmon ui did not answer, so the review may not be written.");
  if (response?.ok) form.elements.note.value = "";
  await refresh(true);
  form.inert = false;
}

byId("pause").hidden = false;
byId("pause").addEventListener("click", () => {
  paused = !paused;
  byId("pause").textContent = paused ? "Resume" : "Pause";
  say("held", paused ? "Paused: this page shows only the past" : "");
  refresh();
});
addEventListener("click", ({ target }) => target.matches("#review button") && review(target.form, target.value));
addEventListener("pointermove", (event) => {
  if (event.target.closest?.("table") && (event.movementX || event.movementY)) aimedAt = performance.now();
});
addEventListener("keydown", (event) => {
  if (event.target.closest?.("table")) aimedAt = performance.now();
});
document.addEventListener("visibilitychange", () => refresh());
byId("main").replaceWith(draw(dataOf(document).page));
setTimeout(loop, EVERY_MS);
