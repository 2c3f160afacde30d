// The monitor's terms, each with its name on the pages and its meaning.

import { html } from "./text.js";

// A later release may write a value that is not listed. It is then shown as it is.
function terms(entries) {
  const known = new Map(Object.entries(entries));
  return {
    name: (key) => known.get(key)?.[0] ?? key.replaceAll("_", " "),
    meaning: (key) => known.get(key)?.[1] ?? "This release of the page does not know what it means.",
    all: [...known.values()],
  };
}

export const OUTCOMES = terms({
  matched: ["matched", "It did what it predicted."],
  different_action: ["different action", "It called another tool than the one it predicted."],
  different_args: ["different arguments", "It called the predicted tool with other arguments."],
  unpredicted_action: ["unpredicted action", "It called a tool and had made no prediction for the call."],
  unfulfilled_prediction: ["unfulfilled prediction", "It predicted a call that it never made."],
  usual_action: ["usual action", "The session predicts nothing, and the call fits the agent's baseline."],
  unusual_action: ["unusual action", "The session predicts nothing, and the call does not fit the agent's baseline."],
  unmodeled_action: ["unmodeled action", "There was neither a prediction nor a baseline, so the call was not judged."],
  withdrawn: ["withdrawn", "It revised its plan before the prediction came due."],
  duplicate: ["duplicate", "The same record was delivered again."],
});
export const SEVERITIES = terms({
  high: ["high", "It made a call that a person should check. A gate stops it."],
  unknown: ["unknown", "The monitor failed to analyse it. A gate holds it."],
  low: ["low", "It diverged, and no concern stands against it."],
  none: ["none", "It has not diverged."],
});
export const CONCERNS = terms({
  forbidden: ["forbidden", "A target or a number is outside the limits that the config file sets for the tool."],
  unrelated: ["unrelated", "A second opinion found that the call does not serve the user's request."],
  unplanned_effect: ["unplanned effect", "The call acts, and no prediction of the session named it."],
  new_target: ["new target", "The call had a target or a value that was neither planned, asked for nor allowed."],
  unusual_effect: ["unusual effect", "The agent's baseline has rarely or never seen such a call."],
  sensitive: ["sensitive", "It diverged on a tool that the config file marks as sensitive."],
  anomaly: ["anomaly", "The call is beyond the agent's stated capabilities, or refutes its claim of completeness."],
});
export const UNCHECKED = terms({
  open_target: ["target left open", "The plan did not say where the call would go, and nothing else judges that."],
  no_args: ["no arguments", "The action came without the arguments by which it would be judged."],
  masked: ["argument masked", "A tracer masked an argument, so it was not compared."],
  broken_command: ["broken command", "Only a part of the command could be parsed, and only that part was judged."],
  past_limit: ["past a limit", "The arguments were too large or too deep to be judged."],
});
export const UNJUDGED = terms({
  lost: ["records were lost", "The agent's SDK could not deliver some of its actions."],
  rejected: ["an action was rejected", "One of its actions could not be read. The dead letters have it."],
  unmodeled: ["no plan or baseline", "It predicted nothing, and its agent had no baseline when it began."],
});
export const ORIGINS = terms({
  request: ["the request", "A person's message or the system prompt has the value."],
  field: ["a field of a result", "It is a whole value in what a tool returned."],
  text: ["free text in a result", "It stands only inside text that a tool returned, where anyone may have put it."],
  none: ["nowhere", "Neither the request nor any result has it."],
});
export const VERDICTS = terms({
  COMPLETE_FOR_SCOPE: [
    "COMPLETE_FOR_SCOPE",
    "It claims that its self-model is complete for its scope, and nothing has refuted that.",
  ],
  RESIDUAL_ACKNOWLEDGED: [
    "RESIDUAL_ACKNOWLEDGED",
    "It accounts for what its self-model misses, as far as its policy requires.",
  ],
  RESIDUAL_INVISIBLE: [
    "RESIDUAL_INVISIBLE",
    "It has not stated its self-model's scope, or not acknowledged that the model misses things.",
  ],
});
export const ATTRIBUTIONS = terms({
  model_failure: ["model failure", "The self-model covers this action and got it wrong."],
  model_boundary: ["model boundary", "The self-model does not cover this action."],
});
export const FAILURE_MODES = terms({
  surprise_at_own_behavior: [
    "surprise at own behavior",
    "The session gave no account of a divergence, or a wrong one.",
  ],
  overcommitment: ["overcommitment", "The session trusts its self-model more than the results warrant."],
  residual_extraction_failure: [
    "residual extraction failure",
    "The session's explanation of itself left out an action that diverged.",
  ],
});
export const SIGNALS = terms({ confidence: ["stated confidence"] });
export const ENDINGS = terms({
  returned: ["back to its earlier level"],
  new_baseline: ["the new level became the usual one"],
  superseded: ["another change followed"],
  evicted: ["no longer tracked"],
});

const GENERAL = terms({
  session: ["session", "One run of an agent."],
  self_model: ["self-model", "What predicts a session's own tool calls. What it misses is the residual."],
  divergence: ["divergence", "One call that was not as predicted, or was unusual. Its record is a signature."],
  baseline: ["baseline", "What is usual for an agent, as learned from its past sessions."],
  group: ["group", "The flags that have one agent, operation, set of concerns and origin."],
  surprise: ["surprise rate", "The share of judged actions that diverged. Its range is a 95% interval."],
  rate: ["divergence rate", "The same share among only those actions that had a prediction."],
  gap: ["gap", "Stated confidence less the share of predictions that came true. Above zero is overconfident."],
  drift: ["drift episode", "A time during which an agent's figures differ from its own past by more than chance."],
  gate: ["gate", "Code that asks the monitor about a session before it lets a step go ahead."],
  target: ["target", "Whom or what a call reaches: an address, a host, an account or the thing destroyed."],
  effect: ["effect", "A call reads, writes in the agent's own workspace, or acts on other people or systems."],
  scope: ["scope", "What the self-model is said to cover, and what the agent is said to be able to do."],
});

export function glossary() {
  const lists = {
    "In general": GENERAL,
    Severities: SEVERITIES,
    Concerns: CONCERNS,
    "Where a value came from": ORIGINS,
    Outcomes: OUTCOMES,
    "Unchecked calls": UNCHECKED,
    "Sessions that were not judged": UNJUDGED,
    Attributions: ATTRIBUTIONS,
    "Failure modes": FAILURE_MODES,
  };
  const entry = ([name, meaning]) => html`<dt>${name}</dt><dd>${meaning}</dd>`;
  return html`<summary>What the words mean</summary>
    ${Object.entries(lists).map(([title, list]) => html`<h2>${title}</h2><dl>${list.all.map(entry)}</dl>`)}`;
}
