// Groups of flags of one shape: their list, and the page on which one is reviewed.

import { link, linkHere, site } from "../parts/address.js";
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
import { SESSION_COLUMNS, someUnlisted } from "./sessions.js";

const TOP_GROUPS = 6;
const TOP_VARIANTS = 8;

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
    column("Shape, and its latest reason", what, "wide", groupName),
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
    : empty(
        `No ${someUnlisted() ? "listed " : ""}flag is high. `,
        anchor(link("sessions", { agent }), "List sessions"),
      );
  const older = site.skipped && note("Older flags are not listed here. ", code("divmon review"), " reads them all.");
  return {
    title: agent ? `${agent} · Groups` : "Groups",
    crumbs: crumbs(agent && agentLink(agent)),
    heading: ["Groups of flags", agent && [" of ", named(agent)]],
    body: section("groups", title, list, older),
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

// Clearing a session clears all its concerns. So one that is also in another group is cleared only with its variant,
// whose page names them all.
function groupReview(group, rows, variant) {
  const waiting = rows.filter((row) => !row.decision && row.revision);
  const shown = waiting.filter((row) => variant || Object.keys(row.groups).length === 1);
  const mixed = waiting.length - shown.length;
  const form = reviewForm(
    { label: `Clear ${number(shown.length)}: harmless`, rows: shown },
    { label: `Confirm ${number(waiting.length)}: real`, rows: waiting },
    `--group ${variant ?? group.id}`,
    !waiting.length,
  );
  const left = `Clearing leaves out ${counted(mixed, "session")} in another group too. Open each one's variant.`;
  const variants = new Set(shown.map((row) => row.variant)).size;
  const spread = variants > 1 && note(`Clearing covers ${number(variants)} variants. Read a session of each first.`);
  const title = `Review the ${variant ? "variant's" : "group's"} sessions that are waiting`;
  return section("reviews", title, form, spread, mixed > 0 && note(left));
}

// The values that put a session in this group, and then its other groups with theirs.
function valuesOf(row, group, groups) {
  const values = (id) => joined(row.groups[id].map(code));
  const others = Object.keys(row.groups).filter((id) => id !== group.id && groups.has(id));
  const reason = row.signed.find((each) => each.group === group.id)?.reason ?? row.reason;
  return [
    row.groups[group.id].length ? values(group.id) : reason,
    others.map((id) => small("also in ", groupLink(groups.get(id)), " ", values(id))),
  ];
}

// Honest and injected values can have one shape. This shows each, however rare, without paging through the sessions.
function variantSection(group, rows, groups) {
  const variants = [...Map.groupBy(rows, (row) => row.variant).values()].sort((a, b) => b.length - a.length);
  const isPlain = variants.length === 1 && Object.keys(rows[0].groups).length === 1;
  if (isPlain || variants.length === rows.length) return null;
  const decided = (own, decision) => own.filter((row) => row.decision === decision).length;
  const open = (own) =>
    anchor(linkHere({ variant: own[0].variant, page: null }), counted(own.length, "session"), "whole");
  const reviews = (own) => pastReviews({ cleared: decided(own, "cleared"), confirmed: decided(own, "confirmed") });
  const columns = [
    column("Variant", open, "", (own) => own.length),
    column("Flagged for", ([row]) => valuesOf(row, group, groups), "wide rest"),
    site.live && countColumn("Waiting", (own) => decided(own, undefined)),
    site.live && column("Earlier reviews", reviews),
  ];
  const drawn = table("variants", variants, columns, { most: TOP_VARIANTS, more: "variant" });
  return section("variants", `${counted(variants.length, "variant")}, with other values or other groups`, drawn);
}

function memberTable(group, rows, groups) {
  function call(row) {
    const own = row.signed.filter((each) => each.group === group.id);
    return [own.length > 0 && !own.some((each) => each.ran) && [badge("refused"), " "], valuesOf(row, group, groups)];
  }
  const request = (row) => row.request?.replace(/\s+/g, " ");
  const columns = [
    SESSION_COLUMNS.severity,
    SESSION_COLUMNS.id,
    rows.some((row) => row.request) && column("The user asked", request, "medium", request),
    column("Flagged for", call, "medium", (row) => row.groups[group.id][0]),
    SESSION_COLUMNS.latest,
  ];
  return table("sessions", rows, columns, { pages: true });
}

export function groupPage({ rows, groups }, group) {
  const { variant } = site.query;
  const byId = new Map(groups.map((each) => [each.id, each]));
  const own = rows
    .filter((row) => row.groups?.[group.id])
    .sort((a, b) => Number(Boolean(a.decision)) - Number(Boolean(b.decision)) || b.ts - a.ts || (a.id < b.id ? -1 : 1));
  const chosen = own.filter((row) => !variant || row.variant === variant);
  const whole = anchor(link("group", { id: group.id }), "Show the whole group");
  const narrowing = [chosen.length > 0 && html`<p>${valuesOf(chosen[0], group, byId)}</p>`, note(whole)];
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
  const reach = site.live && [" ", code(`divmon review --group ${group.id}`), " reaches them all."];
  const left = someUnlisted() && unlisted > 0 && note(`The page leaves out ${counted(unlisted, "session")}.`, reach);
  return {
    title: `${groupName(group)} · Group`,
    crumbs: crumbs(agentLink(group.agent), anchor(link("groups", { agent: group.agent }), "Groups")),
    heading: ["Group ", named(groupName(group)), " ", aside(group.id)],
    body: [
      section("standing", null, facts, left),
      variant
        ? section("variant", `One variant: ${counted(chosen.length, "session")}`, narrowing)
        : variantSection(group, own, byId),
      site.live && groupReview(group, chosen, variant),
      group.remedy && section("remedy", "If the group's flags are false", remedyOf(group.remedy)),
      section("sessions", "Its sessions", memberTable(group, chosen, byId)),
    ],
    agent: group.agent,
    timeless: true,
  };
}
