// Lists of sessions, made from the rows of views/snapshot.py.

import { link, site } from "../parts/address.js";
import {
  agentLink,
  anchor,
  aside,
  badge,
  concerns,
  crumbs,
  empty,
  holds,
  note,
  period,
  section,
  sessionLink,
  severity,
  share,
  small,
  toolLink,
} from "../parts/pieces.js";
import { column, table } from "../parts/table.js";
import { FAILURE_MODES, UNJUDGED } from "../parts/terms.js";
import { counted, html, moment, number, sum } from "../parts/text.js";

const QUEUE_ROWS = 5;
const MOST_REASONS = 8;

export const awaitsReview = (row) => holds(row.severity) && !row.decision;
export const signedCount = (row) => sum(row.signed.map((each) => each.count));
const isHealthy = (row) => row.severity === "none" && !row.failure_modes && !row.unjudged;
// A session that agents hand to each other belongs to each one that diverged in it.
export const agentsOf = (row) => new Set([row.agent, ...row.signed.map((each) => each.agent)]);

function rank(row) {
  if (holds(row.severity)) return row.decision ? 1 : 0;
  return row.decision ? 3 : isHealthy(row) ? 4 : 2;
}

// What awaits a review, then what a review confirmed, each latest first. Then the most divergences, what a review
// cleared, and the healthy. One that awaits a review is in every window.
export function inWindow(rows) {
  const since = site.window ? site.now - site.window : -Infinity;
  const keyed = (row) => ({ row, place: rank(row), size: holds(row.severity) ? 0 : signedCount(row) });
  return rows
    .filter((row) => row.at >= since || awaitsReview(row))
    .map(keyed)
    .sort((a, b) => a.place - b.place || b.size - a.size || b.row.ts - a.row.ts || (a.row.id < b.row.id ? -1 : 1))
    .map(({ row }) => row);
}

// Each row keeps only the signatures that the list is about.
export function narrowed(rows, agent, tool) {
  if (!agent && !tool) return rows;
  const fits = (each) => (!agent || each.agent === agent) && (!tool || each.tool === tool);
  return rows
    .filter((row) => row.signed.some(fits) || (!tool && row.agent === agent))
    .map((row) => ({ ...row, signed: row.signed.filter(fits) }));
}

// High sessions, with the unreviewed ones that were let go.
export function highCount(rows, agent) {
  const lost = sum(site.left_out.high.filter(([name]) => !agent || name === agent).map(([, count]) => count));
  const listed = rows.filter((row) => holds(row.severity)).length;
  return {
    total: listed + lost,
    waiting: rows.filter(awaitsReview).length + lost,
    unlisted: site.whole === false,
  };
}

export const standingBadges = (row) => [
  row.unjudged && !holds(row.severity) ? badge("not judged") : severity(row.severity),
  row.decision && [" ", badge(row.decision)],
];

function whatHappened(row) {
  const all = (field) => [...new Set(row.signed.flatMap((each) => each[field] ?? []))];
  const [raised, lifted] = [all("concerns"), all("lifted")];
  const refused = raised.length > 0 && !row.signed.some((each) => each.ran);
  return [
    row.signed[0]?.reason ?? row.reason ?? (isHealthy(row) && aside("no divergence")),
    raised.length > 0 && small("Concerns: ", concerns(raised), refused && " (refused before it ran)"),
    lifted.length > 0 && small("Lifted by an opinion: ", concerns(lifted)),
    row.unjudged && small(`Not judged: ${UNJUDGED.name(row.unjudged)}`),
    row.failure_modes && small(`Failure modes: ${row.failure_modes.map(FAILURE_MODES.name).join(", ")}`),
  ];
}

export const SESSION_COLUMNS = {
  severity: column("Severity", standingBadges, "whole", (row) => -rank(row)),
  id: column(
    "Session",
    (row) => sessionLink(row.id),
    "",
    (row) => row.id,
  ),
  latest: column(
    "Latest",
    (row) => moment(row.ts),
    "time",
    (row) => row.ts,
  ),
};

function sessionTable(rows, agent, options) {
  const agentOf = (row) => row.signed[0]?.agent ?? row.agent;
  const columns = [
    SESSION_COLUMNS.severity,
    SESSION_COLUMNS.id,
    !agent && column("Agent", (row) => agentLink(agentOf(row)), "", agentOf),
    column("What happened", whatHappened, "wide", (row) => row.signed[0]?.reason),
    column("Divergences", (row) => [number(signedCount(row)), row.partial && "+"], "number", signedCount),
    SESSION_COLUMNS.latest,
  ];
  return table("sessions", rows, columns, options);
}

const queueOrder = () => `High ${site.live ? "and unreviewed " : ""}sessions come first, the latest at the top.`;
export const someUnlisted = () => site.left_out.sessions > 0 || site.whole === false;

// The first few of `rows`, which are already narrowed to that agent and tool.
export function queue(rows, agent, tool) {
  const title = tool ? "Sessions that diverged on it" : "Sessions to look at first";
  const odd = rows.filter((row) => !isHealthy(row));
  const all = anchor(link("sessions", { agent, tool }), `List ${counted(rows.length, "session")}`);
  if (odd.length) {
    return section("sessions", title, sessionTable(odd, agent, { most: QUEUE_ROWS }), note(queueOrder(), " ", all));
  }
  const among = someUnlisted() ? " in the sessions that are listed here" : "";
  return section("sessions", title, empty(`No divergence has been found${among}. `, rows.length > 0 && all));
}

// As shares of their own total: signatures and the counts of outcomes come on different topics, and not in step.
export function reasons(rows) {
  const signed = rows.flatMap((row) => row.signed);
  const countOf = (alike) => sum(alike.map((each) => each.count));
  const ranked = [...Map.groupBy(signed, (each) => each.reason)]
    .map(([reason, alike]) => ({ reason, count: countOf(alike) }))
    .sort((a, b) => b.count - a.count);
  const rest = { reason: "other reasons", count: countOf(ranked.splice(MOST_REASONS)) };
  const total = countOf(signed);
  const columns = [
    column("Share", (each) => share(each.count / total)),
    column("Reason", (each) => each.reason, "wide rest"),
  ];
  const drawn = table("reasons", rest.count ? [...ranked, rest] : ranked, columns);
  return total > 0 && section("reasons", "Why it diverged", drawn, note("Among the listed sessions' signatures."));
}

export function sessionsPage({ rows }, { agent, tool }) {
  const listed = narrowed(inWindow(rows), agent, tool);
  const waiting = listed.filter(awaitsReview).length;
  const title = [
    counted(listed.length, "session"),
    someUnlisted() && " listed",
    waiting > 0 && `, ${number(waiting)} of them high${site.live ? " and unreviewed" : ""}`,
  ];
  const list = listed.length
    ? [sessionTable(listed, agent, { pages: true }), note(queueOrder(), " Severity is that of the whole session.")]
    : empty(site.window ? "There is none in this time. Choose a longer one above." : "There is none.");
  return {
    title: [tool, agent, "Sessions"].filter(Boolean).join(" · "),
    crumbs: crumbs(agent && agentLink(agent), tool && toolLink(tool)),
    heading: [tool ? html`Divergences on <span class="tool">${tool}</span>` : "Sessions", period()],
    body: [tool && reasons(listed), section("sessions", title, list)],
    agent,
  };
}
