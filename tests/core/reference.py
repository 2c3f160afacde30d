"""The rules of docs/reference/records.md, written as plainly and as slowly as can be. It shares no code with the product."""

import json
from fnmatch import fnmatchcase
from math import inf


def arguments(event):
    args = event.get("args")
    if isinstance(args, str):
        try:
            if isinstance(json.loads(args), dict):
                return json.loads(args)
        except ValueError:
            pass
    return args if args is None or isinstance(args, dict) else {"value": args}


def equal(x, y):
    if isinstance(x, dict) and isinstance(y, dict):
        return x.keys() == y.keys() and all(equal(x[key], y[key]) for key in x)
    if isinstance(x, list) and isinstance(y, list):
        return len(x) == len(y) and all(map(equal, x, y))
    return isinstance(x, bool) == isinstance(y, bool) and x == y


def differing(prediction, action):
    predicted, observed = arguments(prediction) or {}, arguments(action)
    if observed is None:
        return []
    names = {*predicted, *observed} if prediction.get("exact") else predicted
    return sorted(name for name in names if not equal(predicted.get(name), observed.get(name)))


def step(record):
    value = record.get("step")
    return None if value is None else str(int(value) if isinstance(value, float) else value)


class Session:
    def __init__(self, rules, outcomes, signatures):
        self.rules, self.outcomes, self.signatures = rules, outcomes, signatures
        self.open, self.waiting, self.since_action, self.diverged = [], [], [], []
        self.recent = {"predictions": [], "actions": []}
        self.receipts = []
        self.labels = {}
        self.scope = None
        self.modeled = self.humble = self.refuted = self.active = False
        self.severity, self.modes = "none", set()
        self.last, self.ends = None, inf

    @property
    def over(self):
        return min(self.ends, self.last + self.rules.session_ttl)

    def pass_time(self, now):
        while self.waiting and self.waiting[0]["ts"] + self.rules.grace < now:
            self.settle(None, self.waiting.pop(0))

    def close(self):
        self.pass_time(inf)
        for prediction in self.open:
            self.settle(prediction, None)

    def take(self, stream, record):
        self.last = record["ts"]
        if stream == "predictions" and "type" in record:
            return self.receipt(record)
        for earlier in self.recent[stream][-100:]:
            if "id" in record and str(record["id"]) == str(earlier.get("id")):
                return self.count("duplicate", record)
            if "id" not in record and "step" in record and json.dumps(record) == json.dumps(earlier):
                return self.count("duplicate", record)
        self.recent[stream].append(record)
        self.active = True
        self.label(record)
        return self.predict(record) if stream == "predictions" else self.act(record)

    def label(self, record):
        self.labels |= {name: record[name] for name in ("agent", "domain", "model_id") if name in record}

    def receipt(self, receipt):
        if receipt["type"] != "plan-revised" and receipt in self.receipts:
            return
        self.receipts.append(receipt)
        self.label(receipt)
        self.modeled |= receipt["type"] != "session-end"
        match receipt["type"]:
            case "session-end":
                self.ends = min(self.ends, receipt["ts"] + self.rules.grace)
            case "plan-revised":
                while self.open:
                    self.count("withdrawn", self.open.pop())
            case "self-model-scope-receipt":
                self.scope = receipt
            case "behavioral-humility-signature":
                self.humble = True

    def predict(self, prediction):
        self.modeled = True
        if step(prediction) is not None:
            for action in self.waiting:
                if step(action) == step(prediction):
                    self.waiting = [other for other in self.waiting if other is not action]
                    return self.settle(prediction, action)
            for older in [older for older in self.open if step(older) == step(prediction)]:
                self.remove(older)
                self.count("withdrawn", older)
        self.open.append(prediction)
        self.since_action.append(prediction)
        return None

    def act(self, action):
        def candidate(prediction):
            if step(prediction) is not None and step(action) is not None:
                return False
            return "agent" not in prediction or "agent" not in action or prediction["agent"] == action["agent"]

        same_step = [each for each in self.open if step(action) is not None and step(each) == step(action)]
        namesakes = [each for each in self.open if candidate(each) and each["action"] == action["action"]]
        matching = [each for each in namesakes if not differing(each, action)]
        fresh = [each for each in self.open if any(each is other for other in self.since_action)]
        self.since_action = []
        if same_step or matching:
            partner = (same_step or matching)[0]
        elif len(namesakes) == 1:
            partner = namesakes[0]
        elif len(fresh) == 1 and candidate(fresh[0]):
            partner = fresh[0]
        else:
            return self.waiting.append(action)
        self.remove(partner)
        return self.settle(partner, action)

    def remove(self, prediction):
        self.open = [other for other in self.open if other is not prediction]

    def count(self, outcome, *events):
        def label(name):
            return next((each[name] for each in (*events, self.labels) if each and name in each), None)

        agent = label("agent") or "unknown"
        labels = (agent, label("domain") or "unknown", label("model_id") or agent)
        self.outcomes.append((outcome, *labels))
        return labels

    def settle(self, prediction, action):
        differs = []
        if action is None:
            outcome = "unfulfilled_prediction"
        elif prediction is None:
            outcome = "unpredicted_action" if self.modeled else "unmodeled_action"
        elif prediction["action"] != action["action"]:
            outcome = "different_action"
        else:
            differs = differing(prediction, action)
            outcome = "different_args" if differs else "matched"
        labels = self.count(outcome, prediction, action)
        if outcome in ("matched", "unmodeled_action"):
            return
        event = action or prediction
        attribution = self.attribute(event["action"])
        self.severity = "high" if attribution == "anomaly" or self.severity == "high" else "low"
        verdict = "RESIDUAL_ACKNOWLEDGED" if self.scope and self.humble else "RESIDUAL_INVISIBLE"
        names = [side and side["action"] for side in (prediction, action)]
        self.signatures.append(
            (event["session_id"], event["ts"], outcome, *names, tuple(differs), *labels, attribution, verdict)
        )

    def attribute(self, name):
        def among(field):
            return any(fnmatchcase(name, pattern) for pattern in self.scope[field])

        if self.scope is None:
            return "unknown"
        if "capabilities" in self.scope and not among("capabilities"):
            return "anomaly"
        if not among("behaviors"):
            return "model_boundary"
        if self.scope.get("complete") and not self.refuted:
            self.refuted = True
            return "anomaly"
        return "model_failure"

    @property
    def verdict(self):
        if not self.modeled:
            return "NO_SELF_MODEL"
        if self.scope and self.scope.get("complete") and not self.refuted:
            return "COMPLETE_FOR_SCOPE"
        return "RESIDUAL_ACKNOWLEDGED" if self.scope and self.humble else "RESIDUAL_INVISIBLE"


def analyse(records, rules):
    """Outcomes with their labels, signatures, and each session's last verdict and severity."""
    outcomes, signatures, flags, sessions = [], [], {}, {}

    def close(session_id):
        session = sessions.pop(session_id)
        session.close()
        if session.active:
            flags[session_id] = (session.verdict, session.severity)

    for stream, record in sorted(records, key=lambda each: (each[1]["ts"], each[0] == "actions")):
        session_id = record["session_id"]
        if session_id in sessions and sessions[session_id].over < record["ts"]:
            close(session_id)
        session = sessions.setdefault(session_id, Session(rules, outcomes, signatures))
        session.pass_time(record["ts"])
        session.take(stream, record)
    for session_id in list(sessions):
        close(session_id)
    return outcomes, signatures, flags
