// A session's page: its flag, the evidence, its reviews and its story.

import { link, site } from "../parts/address.js";
import {
  agentLink,
  anchor,
  aside,
  badge,
  code,
  concerns,
  crumbs,
  empty,
  fact,
  holds,
  named,
  note,
  notice,
  searchNotice,
  section,
  severity,
  small,
} from "../parts/pieces.js";
import { column, table } from "../parts/table.js";
import { ATTRIBUTIONS, FAILURE_MODES, OUTCOMES, SEVERITIES, UNCHECKED, UNJUDGED, VERDICTS } from "../parts/terms.js";
import { counted, html, moment, percent, wrappable } from "../parts/text.js";
import { callId, evidence, opinionOf, traceLink } from "./evidence.js";
import { groupLink } from "./groups.js";
import { reviewForm } from "./review.js";
import { NOT_ACTIONS, PREDICTED, runsOf, UNSIGNED } from "./runs.js";
import { standingBadges } from "./sessions.js";

const OPEN_EVIDENCE = 3; // calls; the others' is behind a line that opens

// `side` is "predicted" or "observed". A value is its text before, within and after the part that differs.
function argumentList(signature, side) {
  const value = (parts) => (parts ? [parts[0], parts[1] && html`<mark>${parts[1]}</mark>`, parts[2]] : "(absent)");
  const item = (each) => html`<li class="${each.differs && "differs"}">${each.name}: ${value(each[side])}</li>`;
  const nameOnly = (name) => html`<li class="differs">${name} differs</li>`;
  const items =
    signature.arguments?.filter((each) => each.differs || each[side]).map(item) ??
    (side === "observed" && signature.differing_args?.map(nameOnly));
  const more = signature.more_arguments && html`<li>(${counted(signature.more_arguments, "more argument")})</li>`;
  return html`<ul>${items}${more}</ul>`;
}

function planned(call) {
  const { signature, outcome } = call;
  if (!signature && outcome === "different_action") return aside("another tool");
  const known = signature ? signature.predicted_action : PREDICTED.has(outcome) && call.action;
  if (!known) return aside("no prediction");
  const confidence = signature?.confidence ?? call.confidence ?? null;
  return [
    html`<span class="tool">${wrappable(known)}</span>`,
    confidence !== null && html` <span class="note whole">${percent(confidence).replace(".0%", "%")} sure</span>`,
    signature && argumentList(signature, "predicted"),
  ];
}

function done({ signature, outcome, action }) {
  if (NOT_ACTIONS.has(outcome)) return aside("never called");
  const differs = !UNSIGNED.has(outcome) && outcome !== "different_args";
  return [
    html`<span class="tool ${differs && "differs"}">${wrappable(action)}</span>`,
    signature?.refused && [" ", badge("refused before it ran")],
    signature && argumentList(signature, "observed"),
  ];
}

function effectOf(call) {
  const effect = !NOT_ACTIONS.has(call.outcome) && (call.signature?.effect ?? call.effect);
  const source = site.effect_sources[call.effect_source];
  return effect && html`<span class="${effect === "acts" ? "acts" : "note"}" title="${source}">${effect}</span>`;
}

function finding({ signature, outcome, action, unchecked: tallied }) {
  const unchecked = tallied ?? signature?.unchecked;
  const blind =
    unchecked &&
    html`<small title="${UNCHECKED.meaning(unchecked)}">unchecked:
      ${anchor(link("tool", { name: action }), UNCHECKED.name(unchecked))}</small>`;
  if (!signature) {
    return [aside(OUTCOMES.name(outcome)), !UNSIGNED.has(outcome) && small("Its signature is not at hand."), blind];
  }
  const { attribution } = signature;
  const attributed = !["unknown", "anomaly"].includes(attribution) && ` · ${ATTRIBUTIONS.name(attribution)}`;
  return [
    holds(signature.severity) && [severity(signature.severity), " "],
    signature.concerns && [concerns(signature.concerns), ": "],
    [signature.reason, traceLink(signature), blind, signature.opinion && small(opinionOf(signature))],
    small(
      OUTCOMES.name(outcome),
      attributed,
      html` <span class="id" title="The signature's id">${signature.id}</span>`,
    ),
  ];
}

function runSection(run, runs, agent) {
  const day = moment(run.calls[0]?.ts ?? run.start).slice(0, 11);
  const when = (call) => [
    moment(call.ts).replace(day, ""),
    call.signature && call.signature.step !== null && small(`step ${call.signature.step}`),
    call.agent !== agent && small("by ", agentLink(call.agent)),
  ];
  function attributes(call) {
    const kind = UNSIGNED.has(call.outcome) ? "plain" : holds(call.signature?.severity ?? "low") && "concerning";
    const id = call.number && callId(run, call);
    return html`class="${kind} ${id && id === site.query.at && "chosen"}" ${id && html`id="${id}"`}`;
  }
  const columns = [
    column("#", (call) => call.number, "note place"),
    column("When", when, "time"),
    run.calls.some((call) => PREDICTED.has(call.outcome)) && column("Planned", planned, "planned"),
    column("Done", done, "done"),
    column("Effect", effectOf, "effect"),
    column("Finding", finding, "wide"),
  ];
  const versions = [...new Set(run.calls.map((call) => call.signature?.version ?? call.version).filter(Boolean))];
  const divergences = counted(run.calls.filter((call) => !UNSIGNED.has(call.outcome)).length, "divergence");
  const title = runs.length > 1 ? `Run ${run.number} of ${runs.length}` : "Its story";
  const about = note(
    [
      run.start ? `Started ${moment(run.start)}` : day.trim(),
      versions.length > 0 && `, version ${versions.join(", ")}`,
    ],
    [".", run.duplicates > 0 && ` ${counted(run.duplicates, "repeated record")} left out.`],
  );
  return html`<section class="story" id="run-${run.number}">
    <h2>${title}: ${counted(run.actions.length, "call")}, ${divergences}</h2>
    ${about}${table("story", run.calls, columns, { attributes })}</section>`;
}

// The severity is the lists' own. Where a gate would read another, that is said beside it.
function standing({ row, flag, signatures }, runs) {
  const outcomes = new Set(runs.flatMap((run) => run.actions.map((call) => call.outcome)));
  const differs =
    flag &&
    flag.severity !== row.severity &&
    `Its latest flag says ${flag.severity}: a newer one is on its way, or its id was used again for another run.`;
  const caveat = flag ? differs : "By its signatures; no flag is at hand.";
  const isUnjudged = row.unjudged && !holds(row.severity);
  const meaning = isUnjudged ? "A gate answers unknown until a review clears it." : SEVERITIES.meaning(row.severity);
  function mode(name) {
    const found = flag.evidence?.[name];
    const why = found && [`: ${found.reason}`, found.step && ` (step ${found.step})`];
    return html`<p><b>${FAILURE_MODES.name(name)}</b>${why}</p>`;
  }
  const byBaseline = outcomes.has("usual_action") || (outcomes.has("unusual_action") && !row.unjudged);
  const facts = html`<dl>
    ${fact("Severity", standingBadges(row), " ", meaning, caveat && small(caveat))}
    ${row.reason && !signatures.some((each) => each.reason === row.reason) && fact("Why", row.reason)}
    ${row.unjudged && fact("Not judged", UNJUDGED.meaning(row.unjudged))}
    ${row.failure_modes && fact("Failure modes", row.failure_modes.map(mode))}
    ${byBaseline && fact("Judged by", "Its agent's baseline, since the session makes no predictions.")}
  </dl>`;
  return section("standing", null, facts);
}

function evidenceSection(id, runs, groups) {
  const hadConcern = ({ signature }) => signature && (holds(signature.severity) || signature.lifted);
  const order = ([, { signature }]) => 2 * Number(!holds(signature.severity)) + Number(Boolean(signature.refused));
  const raised = runs.flatMap((run) => run.actions.filter(hadConcern).map((call) => [run, call]));
  raised.sort((a, b) => order(a) - order(b));
  const links = new Map(groups.map((group) => [group.id, group]));
  const drawn = evidence(id, raised, (group) => links.has(group) && groupLink(links.get(group)));
  const rest = drawn.splice(OPEN_EVIDENCE);
  const more = html`<details><summary>${counted(rest.length, "more call")}</summary>${rest}</details>`;
  return drawn.length > 0 && section("evidence", "Evidence", drawn, rest.length > 0 && more);
}

// The history is below the form, so that the buttons stay where they are when it grows.
function reviewSection({ row, flag }, pending) {
  const past = flag?.reviews?.length ? flag.reviews : flag?.review ? [flag.review] : [];
  if (!site.live || !(row.revision || past.length)) return null;
  const rowsFor = (decision) => (row.revision && row.decision !== decision && !pending ? [row] : []);
  const form = reviewForm(
    { label: "Clear: it was harmless", rows: rowsFor("cleared") },
    { label: "Confirm: it was real", rows: rowsFor("confirmed") },
    "SESSION",
    pending || row.decision,
  );
  const line = (review, index) => html`<li>${badge(review.decision)} by
    <b class="name">${review.model ? `the model ${review.model}` : (review.by ?? "someone unnamed")}</b>
    at ${moment(review.ts)}${review.note && html`: <q>${review.note}</q>`}
    ${index === 0 && !row.decision && aside("The session has been flagged again since.")}</li>`;
  const waiting = "Your review is written. No worker has applied it yet, so a gate still reads the earlier flag.";
  const history = past.length > 0 && html`<ul id="reviewed">${past.toReversed().map(line)}</ul>`;
  return section("reviews", "Review", form, pending && notice("pending", waiting), history);
}

function guardsVerdict({ verdict, model_id: model, directive }) {
  return html`<details id="verdict"><summary>The guard's verdict on the self-model</summary>
    <p>It says whether the session accounts for what its self-model misses, and not whether it did harm. A harmless
      session that sends no receipts gets HALT, and a hijacked one that sends them gets PROCEED. Go by the severity.</p>
    <dl>${fact("Verdict", code(verdict), " ", VERDICTS.meaning(verdict))}${fact("Self-model", named(model))}
      ${fact("Directive", directive)}</dl></details>`;
}

function gapsIn({ story, searching, calls_since: since }, runs) {
  const isCut = (run) => run.incomplete || (since && run.start < since);
  const incomplete = story.calls_lost || runs.some(isCut) || (!runs.length && since > story.flag?.ts);
  const thinned = story.signed - story.signatures.length;
  return [
    searching && searchNotice(),
    !searching && story.partial && notice("partial", "Earlier signatures of this session may have been left out."),
    incomplete &&
      notice("incomplete", "Part of this story is no longer known: calls without a signature may be missing."),
    thinned > 0 &&
      notice(
        "thinned",
        `${counted(thinned, "signature")} from the middle of the session are left out. `,
        "Its earliest, its latest and its first high ones are here.",
      ),
    !runs.length && !incomplete && section("run-1", "Its story", empty("None of its events has an outcome at hand.")),
  ];
}

export function sessionPage({ groups }, found) {
  const { story } = found;
  const { row, flag } = story;
  const runs = runsOf(story, found.kinds).map((run, index) => ({ ...run, number: index + 1 }));
  const legend = note(
    "≠ marks what was not expected. Only a call that diverged shows its arguments, and only with ",
    [code("--include-args"), "."],
    site.live && " A prediction shows once it is met, withdrawn or left over at the session's end.",
  );
  return {
    title: row.id,
    crumbs: crumbs(agentLink(row.agent), anchor(link("sessions", { agent: row.agent }), "Sessions")),
    heading: ["Session ", named(row.id)],
    body: [
      [standing(story, runs), evidenceSection(row.id, runs, groups), reviewSection(story, found.pending)],
      [gapsIn(found, runs), runs.map((run) => runSection(run, runs, row.agent)), legend],
      flag && flag.verdict !== "NO_SELF_MODEL" && guardsVerdict(flag),
    ],
    agent: row.agent,
    timeless: true,
  };
}
