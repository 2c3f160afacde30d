// A session's calls in order. Every outcome has a row in the tallies, and a divergence also has a signature, which
// says more. The story is the two joined.

import { site } from "../parts/address.js";

export const UNSIGNED = new Set(site.outcomes.unsigned);
export const NOT_ACTIONS = new Set(site.outcomes.without_action);
export const PREDICTED = new Set(site.outcomes.with_prediction);
const toolOf = (signature) => signature.observed_action ?? signature.predicted_action ?? "";
const byTime = (a, b) => a.ts - b.ts;

// Gives each signature to its row. Returns the signatures that have none, as rows of their own.
function attach(calls, signatures) {
  let left = signatures;
  // The tallies of the first release hold only the time at which a row settled, hence the second round.
  for (const timed of [true, false]) {
    const key = (outcome, tool, ts) => JSON.stringify([outcome, tool, timed && ts]);
    const free = Map.groupBy(
      calls.filter((call) => !call.signature),
      (call) => key(call.outcome, call.action, call.ts),
    );
    left = left.filter((signature) => {
      const call = free.get(key(signature.kind, toolOf(signature), signature.ts))?.shift();
      if (call) Object.assign(call, { signature, ts: signature.ts });
      return !call;
    });
  }
  return left.map((signature) => ({
    signature,
    outcome: signature.kind,
    action: toolOf(signature),
    agent: signature.agent,
    ts: signature.ts,
  }));
}

// Rows come in the order in which they settled, so one that waited comes late. Its signature knows its place.
function inOrder(actions) {
  const place = (call) => call.signature?.sequence;
  const placed = actions.filter(place).sort((a, b) => byTime(a, b) || place(a) - place(b));
  const ordered = [];
  let next = 0;
  for (const call of actions.filter((each) => !place(each)).sort(byTime)) {
    while (next < placed.length && (byTime(placed[next], call) || place(placed[next]) - ordered.length - 1) <= 0)
      ordered.push(placed[next++]);
    ordered.push(call);
  }
  return [...ordered, ...placed.slice(next)];
}

export function runsOf({ runs, signatures }, kinds) {
  const signed = Map.groupBy(signatures, (signature) => signature.session_start ?? 0);
  const tallied = new Map(runs.map((run) => [run.start, run]));
  return [...new Set([...tallied.keys(), ...signed.keys()])]
    .sort((a, b) => a - b)
    .map((start) => {
      const { codes = [], stamps, confidences } = tallied.get(start) ?? {};
      const rows = codes.map((code, row) => ({
        ...kinds[code],
        ts: stamps[row],
        confidence: confidences[row] < 0 ? null : confidences[row] / 1000,
      }));
      const untallied = attach(rows, signed.get(start) ?? []);
      const calls = [...rows, ...untallied];
      const only = (outcome) => calls.filter((call) => call.outcome === outcome);
      const actions = inOrder(calls.filter((call) => !NOT_ACTIONS.has(call.outcome)));
      for (const [index, call] of actions.entries()) call.number = index + 1;
      const unfulfilled = only("unfulfilled_prediction").sort(
        (a, b) => byTime(a, b) || a.signature?.sequence - b.signature?.sequence,
      );
      return {
        start,
        actions,
        calls: [...[...only("withdrawn"), ...actions].sort(byTime), ...unfulfilled],
        duplicates: only("duplicate").length,
        incomplete: untallied.length > 0 || actions.some((call) => call.signature?.sequence > actions.length),
      };
    });
}
