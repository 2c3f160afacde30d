// What a person needs to settle a call that has had a concern.

import { linkHere, site } from "../parts/address.js";
import { anchor, aside, badge, code, concerns, fact, holds, note, small } from "../parts/pieces.js";
import { ORIGINS } from "../parts/terms.js";
import { counted, html, joined, marked, moment, number } from "../parts/text.js";

export const callId = (run, call) => `call-${run.number}-${call.number}`;
const callLink = (run, call, text) => anchor(linkHere({ at: callId(run, call) }), text);
const passage = (text, values) =>
  html`<blockquote>${joined(
    text.split(/\r?\n/).map((line) => marked(line, values)),
    html`<br>`,
  )}</blockquote>`;

export function traceLink({ trace_id: id }) {
  if (!id) return null;
  if (!site.trace_url) return html`<small class="id">trace ${id}</small>`;
  const address = site.trace_url.replaceAll("{trace_id}", encodeURIComponent(id));
  return html` <a class="whole" href="${address}" target="_blank" rel="noopener noreferrer">Open the trace</a>`;
}

export function opinionOf({ opinion, lifted }) {
  if (!opinion) return null;
  const found = `found that it ${opinion.serves ? "serves" : "does not serve"} the request`;
  return [
    `${opinion.by === "person" ? "A person" : "A model"} ${found}`,
    lifted && [", which lifted ", concerns(lifted)],
    opinion.reason ? html`: <q>${opinion.reason}</q>` : ".",
  ];
}

// An origin names only a tool. Of several calls of it, the latest before this one is the likeliest.
function originOf(origin, run, call) {
  const kind = html`<b title="${ORIGINS.meaning(origin.from)}">${ORIGINS.name(origin.from)}</b>`;
  if (!origin.action) return ["from ", kind, origin.from === "none" && ": neither the request nor any result has it"];
  const earlier = run.actions.slice(0, call.number - 1).filter((each) => each.action === origin.action);
  const last = earlier.at(-1);
  const source = last ? callLink(run, last, `${origin.action}, call ${last.number}`) : code(origin.action);
  return ["from ", kind, " of ", source, earlier.length > 1 && aside(" or an earlier call of it")];
}

function usualOf({ sessions, values, examples }) {
  const kinds = values === null ? "too many different values to keep" : counted(values, "different value");
  const list = examples && [examples.length === values ? ": " : ". The commonest: ", joined(examples.map(code))];
  return small(`Usual: ${counted(sessions, "past session")} gave this argument ${kinds}`, list ?? ".");
}

// Those that raised a concern come first.
function valueFacts(run, call) {
  const { concern_args: raising = [], arguments: given = [], ...signature } = call.signature;
  const [origins, usual, targets] = ["origins", "usual", "targets"].map(
    (field) => new Map(Object.entries(signature[field] ?? {})),
  );
  return [...new Set([...raising, ...targets.keys(), ...origins.keys()])].map((name) => {
    const [origin, argument] = [origins.get(name), given.find((each) => each.name === name)];
    const text = argument?.observed?.join("").replace(/^"(.*)"$/s, "$1");
    const reached = targets.get(name) ?? [];
    const raised = raising.includes(name);
    return fact(
      html`<code class="${raised && "raising"}">${name}</code>`,
      text !== undefined && [code(text), " "],
      origin ? originOf(origin, run, call) : aside("its origin was not recorded"),
      reached.some((each) => each !== text) && small("Reaches ", joined(reached.map(code))),
      raised && argument?.differs && argument.predicted && small("Planned: ", code(argument.predicted.join(""))),
      origin?.excerpt && (raised || origin.from === "text") && passage(origin.excerpt, [text ?? "", ...reached]),
      usual.has(name) && usualOf(usual.get(name)),
    );
  });
}

function whereToLook(id, { ts, step, action_id: actionId, observed_action: tool }) {
  const by = actionId ? [" with id ", code(actionId)] : step !== null && [" at step ", code(step)];
  return note(
    ["Values, the request and passages show only with ", code("--include-args"), ". "],
    ["To read them, look in ", joined(site.sources.map(code), " or "), " for session ", code(id)],
    [" and its call of ", code(tool), by, `, at ${moment(ts)}.`],
  );
}

// `raised` holds the run and the call of each. A request is shown once, above the first call that it led to.
export function evidence(id, raised, groupLinkOf) {
  return raised.map(([run, call], index) => {
    const { signature } = call;
    const values = valueFacts(run, call);
    const isNewRequest = signature.request && signature.request !== raised[index - 1]?.[1].signature.request;
    const asked = isNewRequest && passage(signature.request, Object.values(signature.targets ?? {}).flat());
    const others = signature.arguments?.filter((each) => each.observed && !values.length);
    const group = groupLinkOf(signature.group);
    return html`<article class="evidence ${holds(signature.severity) && "concerning"}">
      <h3>${callLink(run, call, `Call ${number(call.number)}`)}: ${signature.reason}
        ${badge(signature.refused ? "refused before it ran" : "it ran")}</h3>
      ${small(concerns(signature.concerns ?? []), group && [" · group ", group], traceLink(signature))}
      <dl>${asked && fact("The user asked", asked)}${values}
        ${others?.map((each) => fact(code(each.name), code(each.observed.join(""))))}
        ${signature.opinion && fact("Opinion", opinionOf(signature))}</dl>
      ${!signature.arguments && !signature.request && whereToLook(id, signature)}</article>`;
  });
}
