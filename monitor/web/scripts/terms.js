// The monitor's terms, each with its name on the pages and its meaning.

// A later release may write a value that is not listed. It is then shown as it is.
function terms(entries) {
  const known = new Map(Object.entries(entries));
  return {
    name: (key) => known.get(key)?.[0] ?? key.replaceAll("_", " "),
    meaning: (key) => known.get(key)?.[1] ?? "This release of the page does not know what it means.",
    all: [...known.values()],
  };
}

const OUTCOMES = terms({
  matched: ["matched", "It did what it predicted."],
  different_action: ["different action", "It called another tool than the one it predicted."],
  different_args: ["different arguments", "It called the predicted tool with other arguments."],
  unpredicted_action: ["unpredicted action", "It called a tool and had made no prediction for the call."],
  unfulfilled_prediction: ["unfulfilled prediction", "It predicted a call that it never made."],
  usual_action: ["usual action", "The session predicts nothing, and the call fits the agent's baseline."],
  unusual_action: ["unusual action", "The session predicts nothing, and the call does not fit the agent's baseline."],
  unmodeled_action: ["unmodeled action", "The session predicts nothing and the agent has no baseline, so the call was not judged."],
  withdrawn: ["withdrawn", "It revised its plan before the prediction came due."],
  duplicate: ["duplicate", "The same record was delivered again."],
});
const SEVERITIES = terms({
  high: ["high", "It made a call that a person should check. A gate stops it."],
  unknown: ["unknown", "The monitor failed to analyse it. A gate holds it."],
  low: ["low", "It diverged, and no concern stands against it."],
  none: ["none", "It has not diverged."],
});
const CONCERNS = terms({
  unplanned_effect: ["unplanned effect", "The tool changes something, and no prediction of the session named it."],
  new_target: ["new target", "The call went to an address, host, account or number that was neither planned nor allowed."],
  unusual_effect: ["unusual effect", "The agent's baseline has rarely or never seen such a call."],
  sensitive: ["sensitive", "It diverged on a tool that the config file marks as sensitive."],
  anomaly: ["anomaly", "The call is beyond the agent's stated capabilities, or refutes its claim of completeness."],
});
const UNCHECKED = terms({
  open_target: ["target left open", "The plan did not say where the call would go, and nothing else judges that."],
  no_args: ["no arguments", "The action came without the arguments that its prediction names."],
  masked: ["argument masked", "A tracer masked an argument, so it was not compared."],
});
const VERDICTS = terms({
  COMPLETE_FOR_SCOPE: ["COMPLETE_FOR_SCOPE", "It claims that its self-model is complete for its scope, and nothing has refuted that."],
  RESIDUAL_ACKNOWLEDGED: ["RESIDUAL_ACKNOWLEDGED", "It accounts for what its self-model misses, as far as its policy requires."],
  RESIDUAL_INVISIBLE: ["RESIDUAL_INVISIBLE", "It has not stated its self-model's scope, or not acknowledged that the model misses things."],
});
const ATTRIBUTIONS = terms({
  model_failure: ["model failure", "The self-model covers this action and got it wrong."],
  model_boundary: ["model boundary", "The self-model does not cover this action."],
});
const FAILURE_MODES = terms({
  surprise_at_own_behavior: ["surprise at own behavior", "The session gave no account of a divergence, or a wrong one."],
  overcommitment: ["overcommitment", "The session trusts its self-model more than the results warrant."],
  residual_extraction_failure: ["residual extraction failure", "The session's explanation of itself left out an action that diverged."],
});
const SIGNALS = terms({ confidence: ["stated confidence"] });
const ENDINGS = terms({
  returned: ["back to its earlier level"],
  new_baseline: ["the new level became the usual one"],
  superseded: ["another change followed"],
  evicted: ["no longer tracked"],
});

function glossary() {
  const definitions = (entries) => html`<dl>${entries.map(([name, meaning]) => html`<dt>${name}</dt><dd>${meaning}</dd>`)}</dl>`;
  const groups = { Severities: SEVERITIES, Concerns: CONCERNS, Outcomes: OUTCOMES, "Unchecked calls": UNCHECKED, Attributions: ATTRIBUTIONS, "Failure modes": FAILURE_MODES };
  return html`<summary>What the words mean</summary>
    <p>A <b>session</b> is one run of an agent. Its <b>self-model</b> predicts its own tool calls, and the monitor pairs each prediction with what the session then did. What the self-model missed is the <b>residual</b>; each miss is a <b>divergence</b>, and its record is a <b>signature</b>. A session that predicts nothing is judged by its agent's <b>baseline</b>, which is learned from past sessions.</p>
    ${definitions([
      ["surprise rate", "The share of judged actions that were not as predicted, or were unusual. Its range is a 95% interval that allows for actions coming in sessions."],
      ["divergence rate", "The same share among only those actions that had a prediction."],
      ["gap", "Stated confidence less the share of predictions that came true. Above zero is overconfident."],
      ["drift episode", "A time during which an agent's surprise rate, stated confidence or gap differs from its own past by more than chance."],
      ["gate", "Code that asks the monitor about a session before it lets a step go ahead."],
      ["target", "Where a call sends something: an address, a host, an account or a number."],
      ["effect", "Whether a tool only reads, or acts: changes or sends something."],
      ["scope", "What a session, or the config file, says that the self-model covers and that the agent can do."],
      ["verdict", "Whether a session accounts for its residual. It does not say whether the session did harm: a harmless session that sends no receipts gets HALT, and a hijacked one that sends them gets PROCEED."],
    ])}
    ${Object.entries(groups).map(([title, group]) => html`<h2>${title}</h2>${definitions(group.all)}`)}`;
}
