"use strict";
// Shows the page that the address names after "#/". Every page was rendered, and escaped, when the report was made.
const SUGGESTIONS = 20;
const main = document.getElementById("main");
const fleet = [document.title.replace(/ · divmon$/, ""), main.innerHTML];
const bundles = document.querySelectorAll(".bundle");
const places = new Map();
let shown = "#/";
let clicked = false;

function unpack(element) {
  const bytes = Uint8Array.from(atob(element.textContent), (char) => char.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// One address can be spelled in several ways.
function parse(address) {
  const [, path, query] = address.match(/^#?\/?([^?]*)\??(.*)$/s);
  const values = new URLSearchParams(query);
  return { address, path, key: `${path}?${values}`, name: values.get("id") ?? values.get("name") };
}

const index = unpack(document.getElementById("index")).then(
  (lists) => new Map(lists.flatMap((list, bundle) => list.map(parse).map((page) => [page.key, { ...page, bundle }]))),
);

function missing(route, pages) {
  const page = document.getElementById("missing").content.cloneNode(true);
  const asked = route.name ?? "";
  page.querySelector(".name").textContent = asked;
  const part = asked.trim().toLowerCase();
  const similar = [...pages.values()].filter((each) => each.name?.toLowerCase().includes(part));
  similar.sort((a, b) => (a.path === "session") - (b.path === "session"));
  for (const each of similar.slice(0, SUGGESTIONS)) {
    const item = page.querySelector("ul").appendChild(document.createElement("li"));
    item.append(`${each.path} `, Object.assign(document.createElement("a"), { href: each.address, textContent: each.name }));
  }
  if (similar.length > SUGGESTIONS) page.querySelector(".note").textContent = `${SUGGESTIONS} of ${similar.length}.`;
  page.querySelector("section").hidden = !similar.length;
  return page;
}

async function show() {
  const address = location.hash;
  const route = parse(address);
  const pages = await index;
  const found = pages.get(route.key);
  const page = route.path ? found && (await unpack(bundles[found.bundle]))[found.address] : fleet;
  if (address !== location.hash) return;
  places.set(shown, scrollY);
  shown = address || "#/";
  if (page) main.innerHTML = page[1];
  else main.replaceChildren(missing(route, pages));
  document.title = `${page ? page[0] : "Not found"} · divmon`;
  scrollTo(0, clicked ? 0 : (places.get(shown) ?? 0));
  clicked = false;
}

history.scrollRestoration = "manual";
addEventListener("hashchange", show);
addEventListener("click", (event) => (clicked = Boolean(event.target.closest("a, button"))));
document.getElementById("lookup").addEventListener("submit", async (event) => {
  event.preventDefault();
  const typed = new FormData(event.target).get("id");
  const address = (id) => `#/session?id=${encodeURIComponent(id)}`;
  location.hash = address((await index).has(parse(address(typed)).key) ? typed : typed.trim());
});
if (parse(location.hash).path) show();
