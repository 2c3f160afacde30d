"""The rules of pairing and concerns, written as plainly and slowly as can be. It shares no code with the product."""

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


def closest(predictions, action):
    matching = [each for each in predictions if each["action"] == action["action"] and not differing(each, action)]
    return max(matching, key=lambda each: sum(x is not None for x in (arguments(each) or {}).values()), default=None)


def candidate(prediction, action):
    if step(prediction) is not None and step(action) is not None:
        return False
    return "agent" not in prediction or "agent" not in action or prediction["agent"] == action["agent"]


def address(event):
    return (arguments(event) or {}).get("to")


def choice(value):
    """No number in these tests is far larger than another."""
    return str(value).lower() if isinstance(value, str | bool) else None


def step(record):
    value = record.get("step")
    return None if value is None else str(int(value) if isinstance(value, float) else value)


class Session:
    def __init__(self, rules, outcomes, signatures):
        self.rules, self.outcomes, self.signatures = rules, outcomes, signatures
        self.open, self.waiting, self.since_action, self.diverged = [], [], [], []
        self.recent = {"predictions": [], "actions": []}
        self.receipts, self.settled, self.displaced = [], [], []
        self.labels = {}
        self.scope = None
        self.modeled = self.humble = self.refuted = self.active = self.planned = self.humble_next = False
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
        if ("id" in record or "step" in record) and json.dumps(record) in map(json.dumps, self.recent[stream][-100:]):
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
                self.displaced = []
            case "earlier-plans":
                self.settled += receipt["calls"]
                self.planned = True
            case "self-model-scope-receipt":
                self.scope = receipt
            case "behavioral-humility-signature":
                self.humble = True
                self.humble_next |= receipt["ts"] > self.ends - self.rules.grace

    def predict(self, prediction):
        self.modeled = self.planned = True
        if step(prediction) is not None:
            for action in self.waiting:
                if step(action) == step(prediction):
                    self.waiting = [other for other in self.waiting if other is not action]
                    return self.settle(prediction, action)
            for older in [older for older in self.open if step(older) == step(prediction)]:
                if prediction["ts"] - older["ts"] > 0.05:
                    self.remove(older)
                    self.settled.append(older)
                    self.count("withdrawn", older)
        self.open.append(prediction)
        self.since_action.append(prediction)
        return None

    def partner(self, action):
        same_step = [each for each in self.open if step(action) is not None and step(each) == step(action)]
        pool = same_step or [each for each in self.open if candidate(each, action)]
        namesakes = [each for each in pool if each["action"] == action["action"]]
        if same_step:
            return closest(pool, action) or (namesakes or pool)[0]
        fresh = [each for each in self.open if any(each is other for other in self.since_action)]
        if closest(pool, action) or len(namesakes) == 1:
            return closest(pool, action) or namesakes[0]
        return fresh[0] if len(fresh) == 1 and candidate(fresh[0], action) else None

    def act(self, action):
        partner = self.partner(action)
        if action.get("refused"):
            return self.refuse(partner, action)
        self.since_action = []
        if partner is not None:
            self.remove(partner)
        elif step(action) is not None or not self.modeled:
            return self.waiting.append(action)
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

    def outcome(self, prediction, action):
        if action is None:
            return "unfulfilled_prediction"
        if prediction is None:
            return "unpredicted_action" if self.modeled else "unmodeled_action"
        if prediction["action"] != action["action"]:
            return "different_action"
        return "different_args" if differing(prediction, action) else "matched"

    def settle(self, prediction, action):
        self.settled += [prediction] if prediction else []
        outcome, grounds = self.judge(prediction, action)
        labels = self.count(outcome, prediction, action)
        if outcome not in ("matched", "unmodeled_action"):
            attribution = self.attribute((action or prediction)["action"])
            if action is not None:
                excuse = self.excuse(action)
                grounds += [("anomaly", "", True)] * (attribution == "anomaly" and not excuse)
                self.displaced = [each for each in self.displaced if each is not excuse]
                if outcome == "different_action" and candidate(prediction, action):
                    self.displaced = [*self.displaced, prediction][-16:]
            self.sign(outcome, prediction, action, labels, attribution, grounds)

    def refuse(self, partner, action):
        outcome, grounds = self.judge(partner, action)
        attribution = self.attribute(action["action"], diverges := outcome not in ("matched", "unmodeled_action"))
        grounds += [("anomaly", "", True)] * (diverges and attribution == "anomaly" and not self.excuse(action))
        self.sign("unpredicted_action", None, action, self.count("unpredicted_action", action), attribution, grounds)

    def judge(self, prediction, action):
        """The outcome, and each ground for a concern: its name, its argument, and whether only a person lifts it."""
        outcome, grounds = self.outcome(prediction, action), []
        if action is not None and (self.planned or action.get("refused") or "opinion" in action):
            grounds = self.beyond_plan(prediction, action)
            grounds += [("unrelated", "", False)] * (action.get("opinion", {}).get("serves") is False)
        signed = {"matched": "different_args", "unmodeled_action": "unusual_action"}
        return signed.get(outcome, outcome) if grounds else outcome, grounds

    def excuse(self, action):
        fitting = [each for each in self.displaced if candidate(each, action) and closest([each], action)]
        return fitting[0] if fitting else None

    def beyond_plan(self, prediction, action):
        """Of the tools in these tests only `get` reads and none sends, and the only target is an address in `to`."""
        name, plan = action["action"], self.settled + self.open
        if name == "get":
            return []
        own = [each for each in plan if each["action"] == name]
        stepped = prediction is not None and step(prediction) is not None
        in_scope = stepped and self.scope and any(fnmatchcase(name, each) for each in self.scope["behaviors"])
        grounds = [("unplanned_effect", "", False)] * (not own and not in_scope)
        origins = {key: origin["from"] for key, origin in action.get("origins", {}).items()}
        if address(action) not in (None, *map(address, plan)) and origins.get("to") != "request":
            if not own or all(map(address, own)):
                expected = [each["action"] for each in (*filter(None, [prediction]), *self.open, *self.displaced)]
                grounds.append(("new_target", "to", bool(own) and name in expected))
            elif origins.get("to") == "text":
                grounds.append(("new_target", "to", False))
        for key, value in (arguments(action) or {}).items():
            named = [choice((arguments(each) or {}).get(key)) for each in own]
            if (
                key != "to"
                and own
                and all(named)
                and choice(value) not in (None, *named)
                and origins.get(key) != "request"
            ):
                grounds.append(("new_target", key, False))
        return grounds

    def sign(self, outcome, prediction, action, labels, attribution, grounds):
        opinion = (action or {}).get("opinion", {})
        left = [
            name
            for name, _, by_person in grounds
            if not opinion.get("serves") or (by_person and opinion["by"] == "model")
        ]
        concerns = tuple(name for name in ("anomaly", "unplanned_effect", "new_target", "unrelated") if name in left)
        self.severity = "high" if concerns or self.severity == "high" else "low"
        verdict = "RESIDUAL_ACKNOWLEDGED" if self.scope and self.humble else "RESIDUAL_INVISIBLE"
        differs = ()
        if outcome == "different_args":
            differs = sorted({*differing(prediction, action), *(argument for _, argument, _ in grounds if argument)})
        event, names = action or prediction, [side and side["action"] for side in (prediction, action)]
        said = attribution, verdict if self.modeled else "NO_SELF_MODEL", concerns
        self.signatures.append((event["session_id"], event["ts"], outcome, *names, tuple(differs), *labels, *said))

    def attribute(self, name, diverges=True):
        def among(field):
            return any(fnmatchcase(name, pattern) for pattern in self.scope[field])

        if self.scope is None:
            return "unknown"
        if "capabilities" in self.scope and not among("capabilities"):
            return "anomaly"
        if not among("behaviors"):
            return "model_boundary"
        if self.scope.get("complete") and not self.refuted and diverges:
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
        return session

    for stream, record in sorted(records, key=lambda each: (each[1]["ts"], each[0] == "actions")):
        session_id, ts = record["session_id"], record["ts"]
        if before := sessions.get(session_id):
            opens = stream == "predictions" and record.get("type") in (
                None,
                "self-model-scope-receipt",
                "earlier-plans",
            )
            if before.over < ts or (opens and ts > before.ends - rules.grace):
                close(session_id)
                after = sessions[session_id] = Session(rules, outcomes, signatures)
                after.humble = before.humble_next and ts <= before.over
                if before.severity == "high" and ts <= before.over + rules.session_ttl:
                    after.severity = "high"
        session = sessions.setdefault(session_id, Session(rules, outcomes, signatures))
        session.pass_time(ts)
        session.take(stream, record)
    for session_id in list(sessions):
        close(session_id)
    return outcomes, signatures, flags
