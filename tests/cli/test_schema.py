import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from monitor.cli import main, schema
from monitor.core.decode import Decoder
from monitor.core.results import Received, Results
from monitor.core.rules import Rules
from tests.files import samples

PUBLISHED = Path(__file__).parents[2] / "docs" / "schemas"


def validator(name):
    return Draft202012Validator(json.loads(schema.text_of(name)))


def test_the_published_files_are_current(tmp_path):
    assert main(["schema", "--write", str(tmp_path)]) == 0
    written, published = ({path.name: path.read_text() for path in one.iterdir()} for one in (tmp_path, PUBLISHED))
    assert written == published, "run: divmon schema --write docs/schemas"
    for text in written.values():
        Draft202012Validator.check_schema(json.loads(text))
        assert "divmon:" not in text


def test_names(capsys):
    main(["schema"])
    assert set(capsys.readouterr().out.split()) == {path.stem for path in PUBLISHED.iterdir()}
    main(["schema", "signatures"])
    assert json.loads(capsys.readouterr().out)["title"] == "residual-detection-signature"
    assert main(["schema", "flg"]) == 2
    assert "did you mean flag?" in capsys.readouterr().err


def test_real_records_validate(tmp_path):
    predictions, actions = samples.simulated(10)
    predictions.append({"type": "plan-revised", "session_id": 1, "ts": samples.START})
    predictions.append({"type": "earlier-plans", "session_id": 1, "ts": samples.START, "calls": [{"action": "a"}]})
    records = predictions + [{**action, "type": "action"} for action in actions]
    outputs = [f"--{name}={tmp_path / name}" for name in ("signatures", "flags", "drift")]
    assert main(["replay", *map(str, samples.saved(tmp_path, predictions, actions)), "--include-args", *outputs]) == 0
    for name in ("signatures", "flags", "drift"):
        records += map(json.loads, (tmp_path / name).read_text().splitlines())
    flag = next(record for record in records if record.get("type") == "residual-flag")
    review = {"decision": "cleared", "revision": flag["revision"], "ts": 1.0}
    records.append({"type": "residual-review", "schema": 1, "review": review, "flag": flag})
    for name in (*schema.INPUTS, *schema.OUTPUTS):
        own = [record for record in records if record.get("type", "prediction") == name]
        assert own, name
        for record in own[-60:]:
            validator(name).validate(record)


ABSENT = object()
SMALLEST = {
    "prediction": {"action": "read"},
    "action": {"action": "read"},
    "self-model-scope-receipt": {"model_id": "m", "behaviors": ["read"]},
    "residual-attribution-receipt": {"step": 1, "attribution": "anomaly"},
    "self-explanation": {"steps": [1]},
    "earlier-plans": {"calls": [{"action": "read"}]},
}


@pytest.mark.parametrize("name", schema.INPUTS)
def test_an_input_schema_accepts_what_the_decoder_does(name):
    check, decoder = validator(name), Decoder(Rules())
    smallest = {
        "session_id": "s",
        **SMALLEST.get(name, {}),
        **({} if name in ("prediction", "action") else {"type": name}),
    }
    for field in check.schema["properties"].keys() - {"type"}:
        for value in (ABSENT, None, True, 7, 0.5, "7", ["7"], [0.5], {"a": 1}):
            record = {key: item for key, item in {**smallest, field: value}.items() if item is not ABSENT}
            source = Received(json.dumps(record).encode(), timestamp=1)
            accepted = decoder.decode("actions" if name == "action" else "predictions", [source], Results())
            ignored = "ignored" in check.schema["properties"][field]["description"]
            assert (check.is_valid(record) or ignored) == bool(accepted), record
