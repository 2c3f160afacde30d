"use strict";
// Refreshes the page by changing only what differs, so that scrolling, focus, typing and open sections all stay.
const EVERY_MS = 3000;
const PATIENCE_MS = 20000;
const pause = document.getElementById("pause");
const offline = document.getElementById("offline");
const notice = document.getElementById("held");
let paused = false;
let aimedAt = -Infinity;

const same = (a, b) => a.nodeName === b.nodeName && a.id === b.id;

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
    const kept = child.id ? [...old.children].find((each) => same(each, child)) : next && same(next, child) && next;
    if (!kept) {
      old.insertBefore(child, next);
      continue;
    }
    while (next && next !== kept) next = removed(next);
    patch(kept, child);
    next = kept.nextSibling;
  }
  while (next) next = removed(next);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// A row must not move while the reader reaches for it, nor text change while it is selected.
function inUse() {
  const selection = getSelection();
  if (!selection.isCollapsed && document.getElementById("main").contains(selection.anchorNode)) return "Not refreshing while text is selected";
  return performance.now() - aimedAt < 1500 ? "Holding still while you choose" : "";
}

function say(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

async function refresh() {
  try {
    if (paused || document.hidden) return;
    const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    offline.hidden = Boolean(fresh.getElementById("main"));
    if (paused || !offline.hidden) return;
    const held = inUse();
    say(held);
    for (const id of held ? ["status"] : ["status", "main", "limits"]) patch(document.getElementById(id), fresh.getElementById(id));
  } catch {
    offline.hidden = false;
  }
}

async function loop() {
  await refresh();
  setTimeout(loop, EVERY_MS);
}

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  say(paused ? "Paused: this page shows only the past" : "");
  refresh();
});
addEventListener("pointermove", (event) => {
  if (event.target.closest?.("table") && (event.movementX || event.movementY)) aimedAt = performance.now();
});
addEventListener("keydown", (event) => {
  if (event.target.closest?.("table")) aimedAt = performance.now();
});
document.addEventListener("visibilitychange", refresh);
setTimeout(loop, EVERY_MS);
