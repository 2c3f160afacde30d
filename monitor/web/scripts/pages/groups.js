// Groups of flags of one shape: their list, and the page on which one is reviewed.

import { link, site } from "../parts/address.js";
import { bars } from "../parts/charts.js";
import {
  agentLink,
  anchor,
  aside,
  badge,
  code,
  concerns,
  configLine,
  crumbs,
  empty,
  fact,
  named,
  note,
  section,
  sentence,
  small,
  toolLink,
} from "../parts/pieces.js";
import { column, countColumn, table } from "../parts/table.js";
import { CONCERNS, ORIGINS, UNJUDGED } from "../parts/terms.js";
import { counted, html, joined, moment, number, wrappable } from "../parts/text.js";
import { reviewForm } from "./review.js";
import { SESSION_COLUMNS } from "./sessions.js";

const TOP_GROUPS = 6;
const MOST_TARGETS = 10; // in a row; its session's page has all

const sizeOf = (group) => group.waiting + group.cleared + group.confirmed;
const trendSpan = () => (site.live ? "the last 24 hours" : "the time from the first flag to the last");

function groupName({ operation, unjudged, concerns: raised }) {
  if (operation !== null) return operation;
  if (unjudged) return `Not judged: ${UNJUDGED.name(unjudged)}`;
  return raised.length ? "A call whose signature is not at hand" : "A flag without a call to show";
}

export function groupLink(group) {
  return anchor(link("group", { id: group.id }), wrappable(groupName(group)), group.operation !== null && "tool");
}

function shapeOf(group) {
  const origin = group.origin && ` · value from ${ORIGINS.name(group.origin)}`;
  const refused = group.refused && [" ", badge("refused")];
  return [concerns(group.concerns), origin, refused];
}

function pastReviews({ cleared, confirmed }) {
  if (!cleared && !confirmed) return badge("new");
  const counts = [
    confirmed > 0 && html`<b>${number(confirmed)} confirmed</b>`,
    cleared > 0 && `${number(cleared)} cleared`,
  ];
  return joined(counts.filter(Boolean));
}

function groupTable(groups, agent, options) {
  const waiting = (group) => (group.waiting ? badge(number(group.waiting), group.unjudged !== "unmodeled") : aside(0));
  const what = (group) => [groupLink(group), " ", shapeOf(group), group.reason && small(group.reason)];
  const columns = [
    column(site.live ? "Waiting" : "Sessions", waiting, "number", (group) => group.waiting),
    !agent &&
      column(
        "Agent",
        (group) => agentLink(group.agent),
        "",
        (group) => group.agent,
      ),
    column("Shape, and its latest reason", what, "wide rest", groupName),
    column("Trend", (group) => bars(group.trend), "picture"),
    site.live && column("Earlier reviews", pastReviews, "", (group) => group.cleared + group.confirmed),
    site.live && countColumn("In all", sizeOf),
    column(
      "Latest",
      (group) => group.latest > 0 && moment(group.latest),
      "time",
      (group) => group.latest,
    ),
  ];
  return table("groups", groups, columns, options);
}

const groupOrder = () =>
  `Calls that ran come before refused ones${site.live ? ", and new shapes before those that are always cleared" : ""}.`;

export function topGroups(groups, agent) {
  const all =
    groups.length > TOP_GROUPS && anchor(link("groups", { agent }), `List all ${counted(groups.length, "group")}`);
  const drawn = groupTable(groups, agent, { most: TOP_GROUPS });
  return groups.length > 0 && section("groups", "Flags, grouped by shape", drawn, note(groupOrder(), " ", all));
}

export function groupsPage({ groups }, { agent }) {
  const listed = groups.filter((group) => !agent || group.agent === agent);
  const waiting = listed.filter((group) => group.waiting).length;
  const title = [counted(listed.length, "group"), site.live && `, ${number(waiting)} with flags that await a review`];
  const list = listed.length
    ? [groupTable(listed, agent, { pages: true }), note(groupOrder(), ` A trend covers ${trendSpan()}.`)]
    : empty("No flag is high. ", anchor(link("sessions", { agent }), "List the sessions"));
  return {
    title: agent ? `${agent} · Groups` : "Groups",
    crumbs: crumbs(agent && agentLink(agent)),
    heading: ["Groups of flags", agent && [" of ", named(agent)]],
    body: section("groups", title, list),
    agent,
    timeless: true,
  };
}

function remedyOf({ advice, lines, spares, calls }) {
  const check = [
    `It covers ${spares < calls ? `${number(spares)} of the ${number(calls)} calls` : "every call"} here, `,
    "and would let an attack of that form through. ",
    ["Try it with ", code("divmon compare"), " first."],
  ];
  return [html`<p>${sentence(advice)} ${joined(lines.map(configLine), " ")}</p>`, lines.length > 0 && small(check)];
}

// Clearing a session clears all its concerns, so one that is also in another group is left to its own page.
function groupReview(group, rows) {
  const waiting = rows.filter((row) => !row.decision && row.revision);
  const alone = waiting.filter((row) => row.groups.length === 1);
  const mixed = waiting.length - alone.length;
  const form = reviewForm(
    { label: `Clear ${number(alone.length)}: harmless`, rows: alone },
    { label: `Confirm ${number(waiting.length)}: real`, rows: waiting },
    `--group ${group.id}`,
    !waiting.length,
  );
  const left = `Clearing leaves out ${counted(mixed, "session")} with a flag of another shape too. Open each of those.`;
  return section("reviews", "Review the sessions that are waiting", form, mixed > 0 && note(left));
}

function memberTable(group, rows) {
  const own = (row) => row.signed.filter((each) => each.group === group.id);
  const targetsOf = (row) => [...new Set(own(row).flatMap((each) => each.targets ?? []))];
  function call(row) {
    const targets = targetsOf(row);
    const more = targets.length > MOST_TARGETS && ` and ${number(targets.length - MOST_TARGETS)} more`;
    return [
      targets.length ? [joined(targets.slice(0, MOST_TARGETS).map(code)), more] : (own(row)[0]?.reason ?? row.reason),
      own(row).length > 0 && !own(row).some((each) => each.ran) && [" ", badge("refused")],
      row.groups.length > 1 && small(`also in ${counted(row.groups.length - 1, "other group")}`),
    ];
  }
  const columns = [
    SESSION_COLUMNS.severity,
    SESSION_COLUMNS.id,
    rows.some((row) => row.request) &&
      column(
        "The user asked",
        (row) => row.request?.replace(/\s+/g, " "),
        "medium",
        (row) => row.request,
      ),
    column(
      rows.some((row) => targetsOf(row).length) ? "It went to" : "What happened",
      call,
      "medium",
      (row) => targetsOf(row)[0],
    ),
    SESSION_COLUMNS.latest,
  ];
  return table("sessions", rows, columns, { pages: true });
}

export function groupPage({ rows }, group) {
  const own = rows
    .filter((row) => row.groups?.includes(group.id))
    .sort((a, b) => Number(Boolean(a.decision)) - Number(Boolean(b.decision)) || b.ts - a.ts || (a.id < b.id ? -1 : 1));
  const meaning = (name) => html`<p>${concerns([name])}: ${CONCERNS.meaning(name)}</p>`;
  const unlisted = sizeOf(group) - own.length;
  const count = [
    counted(sizeOf(group), "session"),
    site.live && [`, ${number(group.waiting)} waiting. Earlier reviews: `, pastReviews(group)],
  ];
  const facts = html`<dl>
    ${fact("Sessions", count, " ", bars(group.trend), " ", aside(`over ${trendSpan()}`))}
    ${group.concerns.length > 0 && fact("Concerns", group.concerns.map(meaning))}
    ${group.unjudged && fact("Why", UNJUDGED.meaning(group.unjudged), " A gate answers unknown until it is cleared.")}
    ${group.origin && fact("Value from", html`<b>${ORIGINS.name(group.origin)}</b>: `, ORIGINS.meaning(group.origin))}
    ${group.tools.length > 0 && fact("Tool", joined(group.tools.map((tool) => toolLink(tool))))}
  </dl>`;
  const left = site.left_out.sessions > 0 && unlisted > 0 && note(`${counted(unlisted, "more session")} left out.`);
  return {
    title: `${groupName(group)} · Group`,
    crumbs: crumbs(agentLink(group.agent), anchor(link("groups", { agent: group.agent }), "Groups")),
    heading: ["Group ", named(groupName(group)), " ", aside(group.id)],
    body: [
      section("standing", null, facts),
      site.live && groupReview(group, own),
      section("sessions", "Its sessions", memberTable(group, own), left),
      group.remedy && section("remedy", "If these flags are false", remedyOf(group.remedy)),
    ],
    agent: group.agent,
    timeless: true,
  };
}
