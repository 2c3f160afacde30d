// The tiles and tables of figures that the pages of the fleet, an agent and a tool share.

import { link, site } from "../parts/address.js";
import { sparklines } from "../parts/charts.js";
import {
  agentLink,
  anchor,
  aside,
  badge,
  configLine,
  note,
  section,
  sentence,
  share,
  tile,
  tiles,
  toolLink,
} from "../parts/pieces.js";
import { column, countColumn, table } from "../parts/table.js";
import { OUTCOMES } from "../parts/terms.js";
import { counted, html, joined, moment, number, percent, sum } from "../parts/text.js";
import { agentsOf, highCount } from "./sessions.js";

export const FEW = 30; // below this many judged actions, a rate is too rough to rank by

const interval = (range) => range && `${percent(range.low)} to ${percent(range.high)}`;
const episodeState = (episode) => badge(episode.end ? "ended" : "open", episode.alarming);

function points(value) {
  if (value === null) return "n/a";
  return `${value >= 0.0005 ? "+" : ""}${(100 * value).toFixed(1).replace(/^-(0\.0)$/, "$1")} pts`;
}

export function headline(figures, high, drifting, driftLabel) {
  const { judged, stated } = figures;
  const surprises = `${number(figures.surprises)} of ${counted(judged, "action")} unexpected`;
  const unjudged = "no action has been judged";
  const waiting = site.live && high.total > 0 && `${number(high.waiting)} not yet reviewed`;
  const stopped = [waiting || "made a call that a person should check", high.unlisted && "; more may be unlisted"];
  return tiles(
    tile("Surprise rate", percent(figures.surprise_rate), judged ? surprises : unjudged),
    high.total || judged
      ? tile("High-severity sessions", number(high.total), stopped, high.total > 0)
      : tile("High-severity sessions", "n/a", unjudged),
    drifting || figures.enough_for_drift
      ? tile(driftLabel, number(drifting), "changed beyond chance, and not back", drifting > 0)
      : tile(driftLabel, "n/a", "too little data to tell"),
    stated > 0 &&
      tile(
        "Stated confidence",
        percent(figures.mean_confidence),
        `against ${percent(figures.hit_rate)} that came true`,
      ),
  );
}

// Says what a surprise is where no prediction defines it.
export function judgedByBaseline({ outcomes, judged }) {
  const count = outcomes.usual_action + outcomes.unusual_action;
  const which =
    count === judged
      ? "These sessions make no predictions, so each call was"
      : `${counted(count, "call")} came from sessions that make no predictions. Each was`;
  const text = html`${which} compared with its agent's <b>baseline</b>: what was usual in other sessions.`;
  return outcomes.usual_action > 0 && html`<p class="lead" id="by-baseline">${text}</p>`;
}

export function episodeTable(episodes, describe, withAgent, options) {
  function tools({ first: drift }) {
    const behind = drift.explanation?.tools.slice(0, 3).filter((tool) => tool.contribution >= 0.15);
    const links = behind?.map((tool) => toolLink(tool.name, drift.agent));
    return links && (links.length ? joined(links) : aside("no one tool"));
  }
  const columns = [
    column("State", episodeState),
    withAgent &&
      column(
        "Agent",
        (episode) => agentLink(episode.first.agent),
        "",
        (episode) => episode.first.agent,
      ),
    column("Change, when it was detected", describe, "medium"),
    column("Tools behind it", tools, "medium"),
    column(
      "Since about",
      (episode) => moment(episode.first.since),
      "time",
      (episode) => episode.first.since,
    ),
  ];
  return table("drift", episodes, columns, options);
}

export function figureColumns(figuresOf, stated) {
  const figure = (heading, field, show, kind = "number") =>
    column(
      heading,
      (item) => show(figuresOf(item)[field]),
      kind,
      (item) => figuresOf(item)[field],
    );
  const range = ({ judged, surprise_interval: found }) =>
    judged ? (judged < FEW ? "few actions" : interval(found)) : "nothing judged";
  return [
    figure("Surprise rate", "surprise_rate", share, ""),
    column("95% range", (item) => range(figuresOf(item)), "note whole"),
    figure("Judged actions", "judged", number),
    stated && figure("Confidence", "mean_confidence", percent),
    stated && figure("Hit rate", "hit_rate", percent),
    stated && figure("Gap", "calibration_gap", points),
  ];
}

export function agentTable(agents, rows, options) {
  const figuresOf = (agent) => agent.summary.figures;
  const owned = Map.groupBy(
    rows.flatMap((row) => [...agentsOf(row)].map((name) => [name, row])),
    ([name]) => name,
  );
  const highOf = ({ name }) => highCount(owned.get(name)?.map(([, row]) => row) ?? [], name);
  function high(agent) {
    const { total, unlisted } = highOf(agent);
    if (total) return anchor(link("groups", { agent: agent.name }), number(total), "badge alarm");
    return aside(unlisted ? "none listed" : figuresOf(agent).judged ? 0 : "n/a");
  }
  let trends;
  function trend(_, index, shown) {
    trends ??= sparklines(shown.map((agent) => agent.summary.timeline));
    return trends[index];
  }
  const worst = (agent) => agent.summary.divergences[0]?.action;
  const steady = (agent) => aside(figuresOf(agent).enough_for_drift ? "none" : "too little data");
  const [rate, ...figures] = figureColumns(
    figuresOf,
    agents.some((agent) => figuresOf(agent).stated),
  );
  const columns = [
    column(
      "Agent",
      (agent) => agentLink(agent.name),
      "full",
      (agent) => agent.name,
    ),
    rate,
    column("Trend", trend, "picture"),
    ...figures,
    column("High severity", high, "number", (agent) => highOf(agent).total),
    column("Diverges most on", (agent) => worst(agent) && toolLink(worst(agent), agent.name), "", worst),
    column("Drift", (agent) => (agent.episodes.length ? episodeState(agent.episodes[0]) : steady(agent))),
  ];
  return table("agents", agents, columns, options);
}

export function divergenceColumns(countsOf = (item) => item) {
  const rate = (item) => (countsOf(item).of ? countsOf(item).count / countsOf(item).of : null);
  function kinds(item) {
    const found = Object.entries(countsOf(item).kinds).sort((a, b) => b[1] - a[1]);
    return joined(
      found.map(([kind, count]) => [OUTCOMES.name(kind), found.length > 1 && html`&nbsp;(${number(count)})`]),
    );
  }
  return [
    countColumn("Divergences", (item) => countsOf(item).count),
    countColumn("Judged uses", (item) => countsOf(item).of),
    column("Share", (item) => share(rate(item)), "", rate),
    column("How", kinds, "note medium"),
  ];
}

export function toolTable(tools, options) {
  const effects = (tool) => [...new Set(tool.effects.map((each) => each.effect ?? "by command"))].join(" or ");
  const users = ({ summary: { agents } }) => [agentLink(agents[0].agent), agents.length > 1 && aside(" and others")];
  const columns = [
    column(
      "Tool",
      (tool) => toolLink(tool.name),
      "full",
      (tool) => tool.name,
    ),
    column("Effect", effects, "", effects),
    column("Agents", users, "", (tool) => tool.summary.agents[0].agent),
    ...divergenceColumns((tool) => tool.summary),
  ];
  return table("tools", tools, columns, options);
}

export function uncheckedCalls(tools) {
  const unchecked = tools.flatMap((tool) => tool.unchecked).sort((a, b) => b.calls - a.calls);
  const columns = [
    tools.length > 1 &&
      column(
        "Tool",
        (each) => toolLink(each.tool),
        "full",
        (each) => each.tool,
      ),
    countColumn("Calls", (each) => each.calls),
    column(
      "Why",
      (each) => sentence(each.why),
      "",
      (each) => each.why,
    ),
    column("What closes it", (each) => [sentence(each.remedy), " ", configLine(each.config)], "wide"),
  ];
  const drawn = table("unchecked", unchecked, columns, { most: 5, more: "tool" });
  const risk = note("A hijack that changed only what is unchecked would raise no concern.");
  return unchecked.length > 0 && section("unchecked", "Calls that were not fully checked", drawn, risk);
}

export function outcomeSection(figures) {
  const found = Object.entries(figures.outcomes).filter(([, count]) => count);
  const total = sum(found.map(([, count]) => count));
  const rate = (value, range) => `${percent(value)}${range ? ` (${interval(range)})` : ""}`;
  const columns = [
    column(
      "Outcome",
      ([name]) => OUTCOMES.name(name),
      "whole full",
      ([name]) => name,
    ),
    countColumn("Count", ([, count]) => count),
    column("Share", ([, count]) => share(count / total)),
    column("Meaning", ([name]) => OUTCOMES.meaning(name), "note wide rest"),
  ];
  const diverged = rate(figures.divergence_rate, figures.divergence_interval);
  const rates = note(
    `The surprise rate is ${rate(figures.surprise_rate, figures.surprise_interval)}.`,
    figures.divergence_rate !== null && ` The divergence rate, among actions that had a prediction, is ${diverged}.`,
  );
  return section("outcomes", "Outcomes", table("outcomes", found, columns), figures.judged > 0 && rates);
}
