// Puts a page on the screen. When the page is the same, only what differs is changed, so that scrolling, focus, typing
// and open sections all stay.

import { element, link, site } from "./parts/address.js";
import { anchor } from "./parts/pieces.js";
import { glossary } from "./parts/terms.js";
import { counted, html, number, printable } from "./parts/text.js";

const LISTS = { groups: "Groups", sessions: "Sessions", agents: "Agents", tools: "Tools" };
const scrolled = new Map(); // by page
let shownPage = "";
let shownAt;

// A link is never changed into another, so Enter opens what the reader chose.
const same = (a, b) => a.nodeName === b.nodeName && a.id === b.id && a.href === b.href;

function patchAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  patchAttributes(old, fresh);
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
  const focused = /** @type {HTMLAnchorElement} */ (document.activeElement);
  const within = focused.closest("section")?.id;
  const open = [...document.querySelectorAll("section:has(details[open])")].map((each) => each.id);
  const inputs = () => [...(element("review")?.querySelectorAll("input") ?? [])];
  const typed = inputs().map((input) => input.value);
  patch(element("main"), main);
  for (const [index, input] of inputs().entries()) input.value = typed[index] ?? input.value;
  for (const id of open) element(id)?.querySelector("details")?.setAttribute("open", "");
  if (!focused.isConnected) {
    const links = [...(element(within)?.querySelectorAll("a") ?? [])];
    links.find((each) => each.href === focused.href)?.focus({ preventScroll: true });
  }
}

const filled = (id, content) => Object.assign(element(id).cloneNode(false), { innerHTML: content.text });
export const fill = (id, content) => patch(element(id), filled(id, content));

// `followed` says that the reader came by a link, and not by going back.
export function showPage(page, followed) {
  const { sort, at, ...query } = site.query;
  const key = link(site.path, query);
  document.title = `${printable(page.title)} · divmon`;
  const lists = Object.entries(LISTS).map(([path, name]) => anchor(link(path), name));
  fill("lists", html`${anchor(link(""), "divmon", "brand")}${lists}`);
  if (key === shownPage) {
    update(filled("main", page.main));
  } else {
    scrolled.set(shownPage, scrollY);
    element("main").replaceWith(filled("main", page.main));
    scrollTo(0, followed ? 0 : (scrolled.get(key) ?? 0));
  }
  if (followed ? followed === "link" : at !== shownAt)
    document.querySelector(".chosen")?.scrollIntoView({ block: "center" });
  [shownPage, shownAt] = [key, at];
}

export function leftOut(whereElse) {
  const { held, sessions, high, episodes } = site.left_out;
  const among = site.live ? "" : ` of the ${number(site.sessions)}`;
  return [
    sessions > 0 &&
      html`<p>To stay small, this ${site.live ? "page" : "report"} holds ${number(held)}${among} sessions: the latest
        of each agent, favouring those that diverged. ${high.length > 0 && "Some of high severity are left out too."}
        Rates and the counts of groups cover all sessions. ${whereElse}</p>`,
    episodes > 0 && html`<p>The oldest ${counted(episodes, "drift episode")} are left out.</p>`,
  ];
}

// `go` is given the address that the reader asks for, and whether it is that of a "link" or a "sort".
export function listen(go) {
  history.scrollRestoration = "manual";
  element("glossary").innerHTML = glossary().text;
  element("search").addEventListener("submit", (event) => {
    event.preventDefault();
    go(link("search", { q: element("search").querySelector("input")?.value }), "link");
  });
  addEventListener("click", (event) => {
    const chosen = /** @type {Element} */ (event.target).closest("a:not([target]), button.sort");
    if (!chosen || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(chosen.getAttribute("href") ?? chosen.getAttribute("data-to"), chosen.matches("a") ? "link" : "sort");
  });
  // Paper cannot be clicked open.
  addEventListener("beforeprint", () => {
    const closed = document.querySelectorAll("main details:not([open])");
    const toggle = () => {
      for (const each of closed) each.toggleAttribute("open");
    };
    toggle();
    addEventListener("afterprint", toggle, { once: true });
  });
}
