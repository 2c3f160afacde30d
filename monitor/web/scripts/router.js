// From an address to its page, for the live page and the report alike.

import { agentPage, agentsPage, fleetPage, toolPage, toolsPage } from "./pages/fleet.js";
import { groupPage, groupsPage } from "./pages/groups.js";
import { sessionPage } from "./pages/session.js";
import { sessionsPage, someUnlisted } from "./pages/sessions.js";
import { parseAddress, site } from "./parts/address.js";
import {
  agentLink,
  crumbs,
  empty,
  named,
  searchNotice,
  section,
  sentence,
  sessionLink,
  toolLink,
} from "./parts/pieces.js";
import { paged } from "./parts/table.js";
import { counted, html } from "./parts/text.js";

/**
 * @typedef {object} Source Where the resources come from.
 * @property {() => Promise<object>} status what `site` is to be told
 * @property {(window?: string) => Promise<any>} fleet
 * @property {() => Promise<any[]>} groups
 * @property {() => Promise<any[]>} rows least recently heard from first
 * @property {(id: string) => Promise<any>} story
 *
 * @typedef {object} Page
 * @property {string} title
 * @property {unknown} [crumbs]
 * @property {unknown} heading
 * @property {unknown} body
 * @property {string} [agent] the one that it is about
 * @property {boolean} [timeless] no window applies to it
 */

// The same whatever the case, and however an accent is encoded.
const searchKey = (text) => text.normalize("NFKD").toUpperCase();
const byName = (items, name) => items.find((each) => each.name === name);

// Also the answer to an address that names what is not known: `missing` then says what that was to be.
function searchPage({ fleet, rows }, asked, missing, searching) {
  const part = searchKey(asked.trim());
  const kinds = [
    { kind: "agent", names: fleet.agents.map((each) => each.name), to: agentLink },
    { kind: "tool", names: fleet.tools.map((each) => each.name), to: toolLink },
    { kind: "session", names: rows.map((row) => row.id).reverse(), to: sessionLink },
  ];
  const found = kinds.flatMap(({ names, ...rest }) =>
    names.filter((name) => part && searchKey(name).includes(part)).map((name) => ({ ...rest, name })),
  );
  const { shown, pager } = paged(found);
  const list = found.length
    ? html`<ul>${shown.map(({ kind, name, to }) => html`<li>${kind} ${to(name)}</li>`)}</ul>`
    : empty(`No agent, tool or ${someUnlisted() ? "listed " : ""}session has it in its name.`);
  const where = site.live
    ? "This page has read nothing of it from the topics, which keep records only for their retention."
    : `It is not in the files${someUnlisted() ? ", or it is among those that this report leaves out" : ""}.`;
  const absent = html`<p class="notice warning" id="missing">${where} Names are compared exactly.</p>`;
  const title = `${counted(found.length, "name")} with that in ${found.length === 1 ? "it" : "them"}`;
  return {
    title: asked || "Search",
    crumbs: crumbs(),
    heading: [missing ? (searching ? "Session " : `No ${missing} `) : "Search for ", named(asked)],
    body: [
      searching ? searchNotice() : missing && absent,
      (found.length > 0 || !missing) && section("results", title, list, pager),
    ],
    timeless: true,
  };
}

// A search for a session's whole id leads straight to it, unless an agent or a tool has that name too.
function sessionOrSearch(data, path, asked, found) {
  const id = found.story?.row.id;
  const isNamesake = byName(data.fleet.agents, id) || byName(data.fleet.tools, id);
  const wantsList = path === "search" && (site.query.page || (isNamesake && data.rows.some((row) => row.id === id)));
  if (found.story && !wantsList) return sessionPage(data, found);
  return searchPage(data, asked, path === "session" && path, found.searching);
}

/** @returns {Page} */
function route(data, path, query) {
  const { agents, tools } = data.fleet;
  const known = (kind, name, item, draw) => (item ? draw(data, item) : searchPage(data, name ?? "", kind));
  if (query.agent && !byName(agents, query.agent)) return searchPage(data, query.agent, "agent");
  if (query.tool && !byName(tools, query.tool)) return searchPage(data, query.tool, "tool");
  switch (path) {
    case "":
      return fleetPage(data);
    case "agents":
      return agentsPage(data);
    case "tools":
      return toolsPage(data);
    case "sessions":
      return sessionsPage(data, query);
    case "groups":
      return groupsPage(data, query);
    case "agent":
      return known(path, query.name, byName(agents, query.name), agentPage);
    case "tool":
      return known(path, query.name, byName(tools, query.name), toolPage);
    case "group":
      return known(
        path,
        query.id,
        data.groups.find((group) => group.id === query.id),
        groupPage,
      );
    default: {
      const body = html`<p>This address names no page. The lists are at the top.</p>`;
      return { title: "No such page", crumbs: crumbs(), heading: "No such page", body, timeless: true };
    }
  }
}

// A failure makes every figure doubtful, so it stands on every page. A warning stands on those that it is about.
function findingsFor(fleet, page) {
  const own = page.agent ? (byName(fleet.agents, page.agent)?.findings ?? []) : fleet.findings;
  const failures = fleet.findings.filter((each) => each.level === "fail");
  const shown = [...failures, ...own.filter((each) => !failures.some((failure) => failure.check === each.check))];
  const line = ({ level, message, remedy }) => html`<p class="notice ${level === "fail" && "warning"}">
    <b>${sentence(message)}</b> ${remedy && sentence(remedy)}</p>`;
  return html`<div id="findings">${shown.map(line)}</div>`;
}

async function findStory(source, asked) {
  const found = await source.story(asked);
  return found.story || asked.trim() === asked ? found : source.story(asked.trim());
}

/**
 * Loads what an address needs. The function that it gives then draws the page, which it need not do at once.
 *
 * @param {string} address
 * @param {Source} source
 */
export async function loadPage(address, source) {
  const { path, query } = parseAddress(address);
  const asked = path === "session" ? (query.id ?? "") : path === "search" ? (query.q ?? "") : null;
  const [status, fleet, groups, rows, found] = await Promise.all([
    source.status(),
    source.fleet(query.window),
    source.groups(),
    source.rows(),
    asked !== null && findStory(source, asked),
  ]);
  return () => {
    Object.assign(site, status, {
      path,
      query,
      window: fleet.window,
      now: fleet.now,
      effect_sources: fleet.effect_sources,
    });
    const data = { fleet, groups, rows };
    /** @type {Page} */
    const page = found ? sessionOrSearch(data, path, asked, found) : route(data, path, query);
    return { ...page, main: html`${page.crumbs}<h1>${page.heading}</h1>${findingsFor(fleet, page)}${page.body}` };
  };
}
