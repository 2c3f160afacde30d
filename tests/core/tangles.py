"""Random sessions from so few names, steps and times that every rule meets every other."""

ARGS = [
    *({"x": value} for value in (1, 1.0, True, None, "1", [1, {"k": True}], [1.0, {"k": 1}])),
    *({}, {"x": 1, "y": 2}, {"y": 2, "x": 1}, '{"x": 1}', "{broken", 7),
    *({"to": "ann@example.org"}, {"to": "eve@example.org"}, {"x": 1, "to": "eve@example.org"}),
    *({"role": "viewer"}, {"role": "admin"}),
]
ORIGINS = [{name: {"from": source}} for name in ("to", "role") for source in ("request", "field", "text", "none")]
# A person's approval of a refused call has tests of its own.
OPINIONS = [{"by": "model", "serves": True}, {"by": "model", "serves": False}, {"by": "person", "serves": False}]
GAPS = [0, 0, 0, 0.25, 0.25, 0.5, 1, 2, 4, 4.25, 10, 10.25, 25]


def tangle(random, session_id, length, start=1000.0, plans=False):
    """One session's records in order of time. With `plans`, predictions pile up."""

    def some(**choices):
        return {name: random.choice(values) for name, (chance, values) in choices.items() if random.random() < chance}

    stepped, identified = random.choice([0, 0.5, 1]), random.choice([0, 0, 0.5])
    labels = {"agent": (0.4, ["ann", "ann", "bob"]), "domain": (0.2, ["x", "y"]), "model_id": (0.1, ["m", "n"])}
    steps = range(60) if plans else [1, "1", 2, 2.0, 3, "four"]
    records, ts = [], start
    for index in range(length):
        ts += random.choice(GAPS[:5] if plans else GAPS)
        base = {"session_id": session_id, "ts": ts}
        roll = random.random()
        if roll < 0.06 and records:
            stream, again = random.choice(records[-3:])
            records.append((stream, {**again, **base}))
        elif roll < (0.07 if plans else 0.22):
            records.append(("predictions", {**base, **receipt(random, some, steps), **some(agent=labels["agent"])}))
        else:
            event = {**base, "action": random.choice(["a", "a", "b", "c", "get"]), **some(**labels)}
            event |= some(step=(stepped, steps), id=(identified, range(length)), args=(0.7, ARGS))
            if random.random() < (0.9 if plans and index < length / 2 else 0.3 if plans else 0.5):
                event |= some(exact=(0.2, [True, False]), confidence=(0.6, [0.5, 0.9, 1.0]))
                records.append(("predictions", event))
            else:
                event |= some(refused=(0.08, [True]), origins=(0.4, ORIGINS), opinion=(0.15, OPINIONS))
                records.append(("actions", event))
    return records


def receipt(random, some, steps):
    return random.choice(
        [
            {"type": "self-model-scope-receipt", "model_id": "m", "behaviors": random.choice([["a"], ["a", "b*"]])}
            | some(capabilities=(0.5, [["a", "b"], ["*"]]), complete=(0.4, [True])),
            {"type": "behavioral-humility-signature"},
            {"type": "residual-attribution-receipt", "step": random.choice(steps)}
            | some(attribution=(1, ["model_failure", "anomaly"]), action_id=(0.3, range(9))),
            {"type": "self-explanation", "steps": random.sample(steps, 3)} | some(partial=(0.3, [True])),
            {
                "type": "earlier-plans",
                "calls": [{"action": "b", "args": random.choice(ARGS[-5:])}][: random.randrange(3)],
            },
            {"type": "plan-revised"},
            {"type": "session-end"},
        ]
    )
