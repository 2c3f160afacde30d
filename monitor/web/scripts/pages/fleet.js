// The pages of the fleet, its agents and its tools.

import { link, linkHere, site } from "../parts/address.js";
import { charts, timeChart } from "../parts/charts.js";
import {
  agentLink,
  anchor,
  aside,
  change,
  code,
  configLine,
  crumbs,
  empty,
  named,
  note,
  period,
  section,
  share,
  small,
  tile,
  tiles,
  toolLink,
} from "../parts/pieces.js";
import { column, countColumn, table } from "../parts/table.js";
import { ENDINGS, SIGNALS } from "../parts/terms.js";
import { counted, html, joined, moment, number, percent } from "../parts/text.js";
import {
  agentTable,
  divergenceColumns,
  episodeTable,
  FEW,
  figureColumns,
  headline,
  judgedByBaseline,
  outcomeSection,
  toolTable,
  uncheckedCalls,
} from "./figures.js";
import { topGroups } from "./groups.js";
import { highCount, inWindow, narrowed, queue, reasons } from "./sessions.js";

const TOP_AGENTS = 15;
const TOP_TOOLS = 10;
const MOST_UNRANKED = 20;

function rankedAgents({ agents }) {
  const order = ({ summary: { figures } }) => (figures.judged < FEW ? 2 : 0) - (figures.surprise_rate ?? 0);
  return agents.filter((agent) => agent.summary).sort((a, b) => order(a) - order(b));
}

function rankedTools({ tools }) {
  const order = ({ summary: a }, { summary: b }) => b.count - a.count || b.calls - a.calls;
  return tools.filter((tool) => tool.summary).sort(order);
}

function nothingYet() {
  if (!site.live) return "The files hold no prediction or action.";
  if (site.window) return "No outcome has arrived in this time. Choose a longer one above.";
  return [
    "No outcome has arrived yet. Once agents send actions, they show here. ",
    code("divmon doctor"),
    " checks the set-up.",
  ];
}

// `episodes` has those of each agent.
function fleetDrift(episodes) {
  const others = new Map(episodes.map((own) => [own[0], own.length - 1]));
  const describe = (each) => [
    change(each),
    others.get(each) > 0 && aside(` and ${counted(others.get(each), "other episode")}`),
  ];
  const drawn = episodeTable([...others.keys()], describe, true, { most: 8, more: "agent" });
  return episodes.length > 0 && section("drift", "What has changed", drawn);
}

export function fleetPage({ fleet, rows, groups }) {
  const { figures } = fleet;
  const [agents, tools, listed] = [rankedAgents(fleet), rankedTools(fleet), inWindow(rows)];
  const episodesOf = new Map(fleet.agents.map((agent) => [agent.name, agent.episodes]));
  const episodes = fleet.drifted.map((name) => episodesOf.get(name));
  const heading = [agents.length ? `Fleet of ${counted(agents.length, "agent")}` : "Fleet", period()];
  if (!agents.length && !episodes.length && listed.every((row) => row.severity === "none" && !row.unjudged)) {
    return { title: "Fleet", heading, body: section("nothing", null, empty(nothingYet())) };
  }
  const all = (noun, { length }, most) =>
    length > most && note(anchor(link(`${noun}s`), `List all ${counted(length, noun)}`));
  const lanes = episodes.map((own) => [["of ", agentLink(own[0].first.agent)], own]);
  const topAgents = [agentTable(agents, listed, { most: TOP_AGENTS }), all("agent", agents, TOP_AGENTS)];
  const topTools = [toolTable(tools, { most: TOP_TOOLS }), all("tool", tools, TOP_TOOLS)];
  const body = [
    judgedByBaseline(figures),
    headline(figures, highCount(listed), episodes.filter((own) => own[0].alarming).length, "Agents drifting"),
    [topGroups(groups), fleetDrift(episodes), charts(figures, timeChart(fleet.timeline, lanes, false))],
    section("agents", "Agents, most surprised first", topAgents),
    section("tools", "Tools, most divergences first", topTools),
    [queue(listed), uncheckedCalls(tools), outcomeSection(figures)],
  ];
  return { title: "Fleet", heading, body };
}

export function agentsPage({ fleet, rows }) {
  const agents = rankedAgents(fleet);
  const order = note(`Most surprised first; agents with fewer than ${FEW} judged actions come last.`);
  const body = section("agents", null, agentTable(agents, inWindow(rows), { pages: true }), order);
  return { title: "Agents", crumbs: crumbs(), heading: [counted(agents.length, "agent"), period()], body };
}

export function toolsPage({ fleet }) {
  const tools = rankedTools(fleet);
  const order = note("Most divergences first, over all agents.");
  const body = section("tools", null, toolTable(tools, { pages: true }), order);
  return { title: "Tools", crumbs: crumbs(), heading: [counted(tools.length, "tool"), period()], body };
}

function noOutcomes() {
  const why = site.window
    ? ["It has no outcome in this time. See ", anchor(linkHere({ window: "all" }), "all time"), "."]
    : "It has no outcome yet. A prediction gets one when its action comes, or when its session is over.";
  return section("nothing", null, empty(why));
}

function agentDrift(episodes) {
  function describe(episode) {
    const { first: drift, end } = episode;
    const domain = drift.domain !== null && html`<b>In ${drift.domain}:</b> `;
    return [
      drift.explanation ? [domain, drift.explanation.summary] : change(episode),
      end && small(`Ended ${moment(end.ts)}`, end.ending && `: ${ENDINGS.name(end.ending)}`, "."),
    ];
  }
  const drawn = episodeTable(episodes, describe, false, { most: 3, more: "episode" });
  return episodes.length > 0 && section("drift", "What has changed", drawn);
}

function figuresBy(noun, items, nameOf, stated) {
  const heading = noun[0].toUpperCase() + noun.slice(1);
  const columns = [
    column(heading, (each) => named(nameOf(each)), "full", nameOf),
    ...figureColumns((each) => each.figures, stated),
  ];
  return section(`${noun}s`, `${heading}s`, table(`${noun}s`, items, columns, { most: 10, more: noun }));
}

// A rare tool may be the one that matters, so those of the listed sessions are named even if they are not ranked.
function agentTools(name, divergences, rows) {
  const ranked = new Set(divergences.map((each) => each.action));
  const diverged = new Set(rows.flatMap((row) => row.signed.map((each) => each.tool)));
  const unranked = [...diverged].filter((tool) => !ranked.has(tool)).slice(0, MOST_UNRANKED);
  const columns = [
    column(
      "Tool",
      (each) => toolLink(each.action, name),
      "full",
      (each) => each.action,
    ),
    ...divergenceColumns(),
  ];
  const links = joined(unranked.map((tool) => toolLink(tool, name)));
  return section(
    "tools",
    "Tools that it diverges on most",
    table("tools", divergences, columns, { most: 10, more: "tool" }),
    unranked.length > 0 && html`<p>Its listed sessions also diverged on ${links}.</p>`,
    note("A tool's name leads to the sessions that diverged on it."),
  );
}

function coverageSection(coverage) {
  const outside = (tool) => [toolLink(tool.action), aside(` (${number(tool.count)})`)];
  const columns = [
    column(
      "Self-model",
      (each) => named(each.model_id),
      "full",
      (each) => each.model_id,
    ),
    countColumn("Actions", (each) => each.actions),
    column(
      "Within its stated scope",
      (each) => share(each.coverage),
      "",
      (each) => each.coverage,
    ),
    column("Commonest outside it", (each) => joined(each.uncovered.slice(0, 5).map(outside)), "wide"),
  ];
  const drawn = table("coverage", coverage, columns, { most: 10, more: "self-model" });
  return coverage.length > 0 && section("coverage", "How much its self-model covers", drawn);
}

function agentFigures({ name, summary, episodes }, rows) {
  const { figures, versions, domains, divergences } = summary;
  const lanes = [...Map.groupBy(episodes, (episode) => `in ${SIGNALS.name(episode.first.signal)}`)];
  const stated = figures.stated > 0;
  return [
    charts(figures, timeChart(summary.timeline, lanes, true)),
    versions.length > 0 && figuresBy("version", versions, (each) => each.version ?? "(none named)", stated),
    divergences.length > 0 && agentTools(name, divergences, rows),
    domains.length > 1 && figuresBy("domain", domains, (each) => each.domain, stated),
    coverageSection(summary.coverage),
  ];
}

export function agentPage({ rows, groups }, agent) {
  const { name, summary, episodes } = agent;
  const listed = narrowed(inWindow(rows), name);
  const open = episodes.filter((episode) => episode.alarming).length;
  const body = [
    summary
      ? [
          judgedByBaseline(summary.figures),
          headline(summary.figures, highCount(listed, name), open, "Open drift episodes"),
        ]
      : noOutcomes(),
    topGroups(
      groups.filter((group) => group.agent === name),
      name,
    ),
    [agentDrift(episodes), summary && agentFigures(agent, listed)],
    [queue(listed, name), summary && outcomeSection(summary.figures)],
  ];
  return { title: name, crumbs: crumbs(), heading: ["Agent ", named(name), period()], body, agent: name };
}

function toolTiles({ calls, count, of: uses, kinds }) {
  const rate = `${percent(uses ? count / uses : null)} of ${counted(uses, "judged use")}`;
  const unmet = kinds.unfulfilled_prediction && ", counting predictions that were never met";
  return tiles(tile("Calls", number(calls), "by all agents"), tile("Divergences", number(count), [rate, unmet]));
}

export function toolPage({ rows, groups }, tool) {
  const { name, summary, effects, correction } = tool;
  const listed = narrowed(inWindow(rows), null, name);
  const effect = (each) => html`<p>It <b>${each.effect ?? "reads, writes or acts"}</b>:
    ${site.effect_sources[each.source]} (${counted(each.calls, "call")}).</p>`;
  const mend = correction && html`<p>If that is wrong, add this to the config file: ${configLine(correction)}</p>`;
  const columns = [
    column(
      "Agent",
      (each) => agentLink(each.agent),
      "full",
      (each) => each.agent,
    ),
    ...divergenceColumns(),
    column("Sessions", (each) => each.count > 0 && anchor(link("sessions", { agent: each.agent, tool: name }), "List")),
  ];
  const users = summary && table("agents", summary.agents, columns, { most: 10, more: "agent" });
  const body = [
    summary ? toolTiles(summary) : noOutcomes(),
    topGroups(groups.filter((group) => group.tools.includes(name))),
    effects.length > 0 && section("effect", "Its effect", effects.map(effect), mend),
    [uncheckedCalls([tool]), reasons(listed), queue(listed, null, name)],
    users && section("agents", "Agents that use it", users),
  ];
  const heading = [html`Tool <span class="tool">${name}</span>`, period()];
  return { title: name, crumbs: crumbs(anchor(link("tools"), "Tools")), heading, body };
}
