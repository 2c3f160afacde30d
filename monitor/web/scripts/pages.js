// Each page as a function from its data, which views/pages.py gathers, to its title and its HTML.

const findings = (found) => html`<div id="findings">${found.map(({ level, message, remedy }) => html`<p class="notice ${level === "fail" && "warning"}"><b>${sentence(message)}</b> ${remedy && sentence(remedy)}</p>`)}</div>`;

function unmodeled(figures) {
  const count = figures.outcomes.unmodeled_action;
  return count > 0 && notice("unmodeled", html`<b>${counted(count, "action")} could not be judged</b>, since their sessions predicted nothing and their agent has no baseline. `,
    site.live ? html`Run <code>divmon learn --publish</code> to learn what is usual from past actions.` : html`Run <code>divmon learn ACTIONS --out baseline.json</code> on past actions, then replay with <code>--baseline baseline.json</code>.`);
}

function fleetPage(page) {
  const { figures, episodes, listing } = page;
  const heading = html`<h1>${page.heading}${period()}</h1>${findings(page.findings)}`;
  if (!page.agent_count && !listing.total && !episodes.length) {
    const why = !site.live ? "The files hold no prediction or action." : site.window ? "No outcome has arrived in this time. Choose a longer one above."
      : html`No outcome has arrived yet. Once agents send predictions and actions, they show here. <code>divmon doctor</code> checks the set-up.`;
    return ["Fleet", html`${heading}${section("nothing", null, empty(why))}`];
  }
  const others = new Map(episodes.map((own) => [own[0], own.length - 1]));
  const describe = (episode) => [change(episode), others.get(episode) > 0 && html` <span class="note whole">and ${counted(others.get(episode), "other episode")}</span>`];
  const more = (path, total, shown, noun) => total > shown && note(anchor(link(path), `List all ${counted(total, noun)}`));
  const urgent = page.high.unreviewed > 0;
  return ["Fleet", html`${heading}${judgedByBaseline(figures)}
    ${tiles(figures, page.high, page.drifting, "Agents drifting")}
    ${urgent && queue(listing)}
    ${episodes.length > 0 && section("drift", "What has changed", episodeTable([...others.keys()], describe, true),
      page.changed > episodes.length && note(`And ${counted(page.changed - episodes.length, "more agent")} with drift episodes: see `, anchor(link("agents"), "all agents"), "."))}
    ${charts(figures, timeChart(page.timeline, episodes.map((own) => [html`of ${agentLink(own[0].first.agent)}`, own]), false))}
    ${section("agents", "Agents, most surprised first", agentTable(page.agents), more("agents", page.agent_count, page.agents.length, "agent"))}
    ${section("tools", "Tools, most divergences first", toolTable(page.tools), more("tools", page.tool_count, page.tools.length, "tool"))}
    ${!urgent && queue(listing)}${falseFlags(page.false_flags)}${uncheckedCalls(page.unchecked, true)}${outcomes(figures)}`];
}

const agentsPage = ({ paged }) => ["Agents", html`${crumbs()}<h1>${counted(paged.total, "agent")}${period()}</h1>
  ${section("agents", null, agentTable(paged.items), note(`Most surprised first; agents with fewer than ${site.few} judged actions come last.`), pager(paged, "agents"))}`];

const toolsPage = ({ paged }) => ["Tools", html`${crumbs()}<h1>${counted(paged.total, "tool")}${period()}</h1>
  ${section("tools", null, toolTable(paged.items), note("Most divergences first, over all agents."), pager(paged, "tools"))}`];

function noOutcomes(path, name) {
  const why = site.window ? ["It has no outcome in this time. See ", anchor(link(path, { name, window: "all" }), "all time"), "."]
    : "It has no outcome yet. A prediction gets one when its action comes, or when its session is over.";
  return section("nothing", null, empty(why));
}

function agentEpisodes(episodes) {
  function describe(episode) {
    const { first: drift, end } = episode;
    const what = drift.explanation ? [drift.domain !== null && html`<b>In ${drift.domain}:</b> `, drift.explanation.summary] : change(episode);
    return [what, end && html`<small>Ended ${moment(end.ts)}${end.ending && `: ${ENDINGS.name(end.ending)}`}.</small>`];
  }
  return episodes.length > 0 && section("drift", "What has changed", folded(episodes, 3, "episode", (items) => episodeTable(items, describe, false)));
}

function agentFigures({ name, summary, episodes, unranked }) {
  const { figures, divergences, coverage } = summary;
  const lanes = [...Map.groupBy(episodes, (episode) => `in ${SIGNALS.name(episode.first.signal)}`)];
  const split = (id, heading, items, nameOf) => section(id, `${heading}s`, folded(items, 10, heading.toLowerCase(),
    (shown) => table(shown, [[heading, (each) => html`<span class="name">${nameOf(each)}</span>`, "full"], ...figureColumns((each) => each.figures, figures.stated > 0)])));
  const tools = (items) => table(items, [["Tool", (each) => toolLink(each.action, name), "full"], ...divergenceColumns((each) => each)]);
  const models = (items) => table(items, [
    ["Self-model", (each) => html`<span class="name">${each.model_id}</span>`, "full"],
    ["Actions", (each) => number(each.actions), "number"],
    ["Within its stated scope", (each) => share(each.coverage)],
    ["Commonest outside it", (each) => joined(each.uncovered.slice(0, 5).map((tool) => [toolLink(tool.action), aside(` (${number(tool.count)})`)])), "wide"],
  ]);
  return html`${charts(figures, timeChart(summary.timeline, lanes, true))}
    ${summary.versions.length > 0 && split("versions", "Version", summary.versions, (each) => each.version ?? "(none named)")}
    ${divergences.length > 0 && section("tools", "Tools that it diverges on most", folded(divergences, 10, "tool", tools),
      unranked.length > 0 && html`<p>Its listed sessions also diverged on ${joined(unranked.map((tool) => toolLink(tool, name)))}.</p>`, note("A tool's name leads to the sessions that diverged on it."))}
    ${summary.domains.length > 1 && split("domains", "Domain", summary.domains, (each) => each.domain)}
    ${coverage.length > 0 && section("coverage", "How much its self-model covers", folded(coverage, 10, "self-model", models))}`;
}

function agentPage({ agent, listing }) {
  const { name, summary, episodes } = agent;
  const urgent = agent.high.unreviewed > 0;
  return [name, html`${crumbs()}<h1>Agent <span class="name">${name}</span>${period()}</h1>
    ${summary ? [unmodeled(summary.figures), judgedByBaseline(summary.figures), tiles(summary.figures, agent.high, episodes.filter((episode) => episode.alarming).length, "Open drift episodes")] : noOutcomes("agent", name)}
    ${urgent && queue(listing)}${agentEpisodes(episodes)}${summary && agentFigures(agent)}${!urgent && queue(listing)}${summary && outcomes(summary.figures)}`];
}

function toolPage({ tool, listing, false_flags: reviewed }) {
  const { name, summary, effects } = tool;
  const effect = ([each, line]) => html`<p>It <b>${each.effect ?? "reads or acts"}</b>: ${site.effect_sources[each.source]} (${counted(each.calls, "call")}). ${line && ["If that is wrong, put this at the top of the config file: ", configLine(line)]}</p>`;
  const agents = (items) => table(items, [
    ["Agent", (each) => agentLink(each.agent), "full"],
    ...divergenceColumns((each) => each),
    ["Sessions", (each) => each.count > 0 && anchor(link("sessions", { agent: each.agent, tool: name }), "List")],
  ]);
  return [name, html`${crumbs(anchor(link("tools"), "Tools"))}<h1>Tool <span class="tool">${name}</span>${period()}</h1>
    ${summary ? html`<div class="tiles" id="tiles">${tile("Calls", number(summary.calls), "by all agents")}${tile("Divergences", number(summary.count), `${percent(summary.of ? summary.count / summary.of : null)} of ${counted(summary.of, "judged use")}${summary.kinds.unfulfilled_prediction ? ", counting predictions that were never met" : ""}`)}</div>` : noOutcomes("tool", name)}
    ${effects.length > 0 && section("effect", "Its effect", effects.map(effect))}${uncheckedCalls(tool.unchecked, false)}${reasons(listing)}
    ${queue(listing, "Sessions that diverged on it")}${summary && section("agents", "Agents that use it", folded(summary.agents, 10, "agent", agents))}${reviewed && falseFlags(reviewed)}`];
}

function sessionsPage({ listing }) {
  const { agent, tool, total } = listing;
  const what = tool === null ? "Sessions to look at" : html`Divergences on <span class="tool">${tool}</span>`;
  const waiting = listing.unreviewed > 0 && `, ${number(listing.unreviewed)} of them high${site.live ? " and unreviewed" : ""}`;
  return [[tool, agent, "Sessions"].filter((name) => name !== null).join(" · "), html`${crumbs(agent !== null && agentLink(agent), tool !== null && toolLink(tool))}<h1>${what}${period()}</h1>
    ${listing.number === 1 && reasons(listing)}
    ${section("sessions", [counted(total, "session"), site.partial && " listed", waiting], total > 0 && [sessionTable(listing), note(queueOrder(), " Severity is that of the whole session.")], pager(listing, "sessions", { agent, tool }))}`];
}

// Also the answer to an address that names no known agent, tool or session: `missing` then says which.
function searchPage({ asked, missing, paged, searching }) {
  const links = { agent: agentLink, tool: (name) => toolLink(name), session: sessionLink };
  const absent = site.live ? `The topics hold nothing of ${missing === "agent" ? "an" : "a"} ${missing} with exactly this name. Records go when the topics' retention ends.`
    : `It is not in the files${site.partial ? ", or it is among those that this report leaves out" : ""}. Names are compared exactly.`;
  const heading = !missing ? "Search for" : searching ? "Session" : `No ${missing}`;
  return [asked || "Search", html`${crumbs()}<h1>${heading} <span class="name">${asked}</span></h1>
    ${searching ? notice("searching", searching) : missing && html`<p>${absent}</p>`}
    ${(paged.total > 0 || !missing) && section("results", `${counted(paged.total, "name")} with that in ${paged.total === 1 ? "it" : "them"}`,
      paged.total ? html`<ul>${paged.items.map(([kind, name]) => html`<li>${kind} ${links[kind](name)}</li>`)}</ul>` : empty(`No agent, tool or ${site.partial ? "listed " : ""}session has it in its name.`), pager(paged, "search", { q: asked }))}`];
}

const unknownPage = () => ["No such page", html`${crumbs()}<h1>No such page</h1>
  <p>This address names no page. There are lists of ${joined(["agents", "tools", "sessions"].map((path) => anchor(link(path), path)))}.</p>`];

const PAGES = { fleet: fleetPage, agents: agentsPage, agent: agentPage, tools: toolsPage, tool: toolPage, sessions: sessionsPage, session: sessionPage, search: searchPage, unknown: unknownPage };
const dataOf = (source) => JSON.parse(source.getElementById("data").textContent);
let site = dataOf(document).site;

// Sets the title, and returns a new main element.
function draw(page) {
  const [title, body] = PAGES[page.view](page);
  document.title = `${printable(title)} · divmon`;
  return Object.assign(document.createElement("main"), { id: "main", innerHTML: body.text });
}

document.getElementById("glossary").innerHTML = glossary().text;
// Paper cannot be clicked open.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("main details:not([open])");
  for (const each of closed) each.open = true;
  addEventListener("afterprint", () => closed.forEach((each) => (each.open = false)), { once: true });
});
