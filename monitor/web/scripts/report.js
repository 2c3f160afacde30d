// Shows the page that the address names after "#/". This does for the packed data what views/pages.py does on the server.

const firstPage = dataOf(document).page;
const unpacked = new Map();
const scrolled = new Map();
let shown = "#/";
let clicked = false;

function unpack(id) {
  if (!unpacked.has(id)) {
    const text = atob(document.getElementById(id).textContent);
    const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
    unpacked.set(id, new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
  }
  return unpacked.get(id);
}

function paged(items, asked, size = site.page_rows) {
  const pages = Math.max(Math.ceil(items.length / size), 1);
  const at = Math.min(/^\d{1,9}$/.test(asked) ? Math.max(Number(asked), 1) : 1, pages);
  return { items: items.slice((at - 1) * size, at * size), number: at, pages, total: items.length };
}

function listingOf(rows, agent, tool, page, size) {
  const listed = rows.filter((row) => signedWith(row, agent, tool).length || (!row.signed.length && tool === null && [null, row.agent].includes(agent)));
  const signed = tool === null ? [] : listed.flatMap((row) => signedWith(row, agent, tool));
  const count = (entries) => sum(entries.map((each) => each.count));
  const commonest = [...Map.groupBy(signed, (each) => each.reason)].map(([reason, entries]) => [reason, count(entries)]).sort((a, b) => b[1] - a[1]);
  const { items, ...place } = paged(listed, page, size);
  return { ...place, rows: items, agent, tool, unreviewed: listed.filter((row) => holds(row.severity)).length, signed: count(signed), reasons: commonest.slice(0, site.most_reasons) };
}

const searchKey = (text) => text.normalize("NFKD").toUpperCase();

function results(lists, asked, missing, page) {
  const part = searchKey(asked.trim());
  const names = { agent: lists.agents.map((agent) => agent.name), tool: lists.tools.map((tool) => tool.name), session: lists.session_ids };
  const found = Object.entries(names).flatMap(([kind, own]) => own.filter((name) => part && searchKey(name).includes(part)).map((name) => [kind, name]));
  return { view: "search", asked, missing, paged: paged(found, page) };
}

async function pageAt(address) {
  const [, path, search] = address.match(/^#?\/?([^?]*?)\/?(?:\?(.*))?$/s);
  if (!path) return firstPage;
  const query = new URLSearchParams(search);
  const lists = await unpack("lists");
  const [page, name] = [query.get("page"), query.get("name") ?? ""];
  switch (path) {
    case "agents":
    case "tools":
      return { view: path, paged: paged(lists[path].filter((each) => each.summary), page) };
    case "agent":
    case "tool": {
      const found = lists[`${path}s`].find((each) => each.name === name);
      const filters = path === "agent" ? [name, null] : [null, name];
      return found ? { view: path, [path]: found, listing: listingOf(lists.rows, ...filters, null, site.queue_rows) } : results(lists, name, path);
    }
    case "sessions":
      return { view: path, listing: listingOf(lists.rows, query.get("agent") || null, query.get("tool") || null, page) };
    case "session":
    case "search": {
      const asked = query.get(path === "session" ? "id" : "q") ?? "";
      const id = [asked, asked.trim()].find((each) => lists.session_ids.includes(each));
      const alsoNamed = path === "search" && [...lists.agents, ...lists.tools].some((each) => each.name === id);
      if (id === undefined || alsoNamed || page) return results(lists, asked, path === "session" ? path : null, page);
      const { kinds, sessions } = await unpack("stories");
      return { view: "session", kinds, session: sessions.find((session) => session.id === id) };
    }
  }
  return { view: "unknown" };
}

async function show() {
  const address = location.hash;
  const page = await pageAt(address);
  if (address !== location.hash) return;
  scrolled.set(shown, scrollY);
  shown = address || "#/";
  document.getElementById("main").replaceWith(draw(page));
  scrollTo(0, clicked ? 0 : (scrolled.get(shown) ?? 0));
  clicked = false;
}

history.scrollRestoration = "manual";
addEventListener("hashchange", show);
addEventListener("click", (event) => (clicked = Boolean(event.target.closest("a, button"))));
document.getElementById("search").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = link("search", { q: new FormData(event.target).get("q") });
});
show();
