import json

import pytest

FILES = {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini-cli": ".gemini/settings.json"}
THEIRS = {
    "model": "ünchanged",
    "hooks": {"enabled": True, "SessionEnd": [{"matcher": "*", "hooks": [{"type": "command", "command": "lint"}]}]},
}


def test_installing_twice_and_uninstalling_leaves_the_users_settings(home):
    before = json.dumps(THEIRS, indent=4, ensure_ascii=False) + "\n"
    paths = [home.path / name for name in FILES.values()]
    for path in paths:
        path.parent.mkdir()
        (real := path.with_name("dotfile")).write_text(before)
        path.symlink_to(real)
    (home.path / "rules.toml").write_text("")
    assert (
        home.run("--install").returncode == home.run("--install", "--block", "--config", "rules.toml").returncode == 0
    )
    for path in paths:
        hooks = json.loads(path.read_text())["hooks"]
        (group,) = hooks.get("PreToolUse") or hooks["BeforeTool"]
        assert f"--block --config {home.path / 'rules.toml'}" in group["hooks"][0]["command"]
        assert len(hooks["SessionEnd"]) == 2 and path.is_symlink()
    assert home.run("--uninstall").returncode == 0
    assert [path.read_text() for path in paths] == [before] * 3


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("// mine\n{}", [], "without comments"),
        ('{"hooks": {"PreToolUse": 1}}', [], "form"),
        ("{}", ["--http-token", "s3cret"], "--http-token-file"),
        ("{}", ["--baseline", "missing.json"], "missing.json"),
    ],
)
def test_what_cannot_be_installed_changes_nothing(home, text, flags, message):
    path = home.path / FILES["claude-code"]
    path.parent.mkdir()
    path.write_text(text)
    done = home.run("--install", "claude-code", *flags)
    assert done.returncode == 2 and message in done.stderr and path.read_text() == text
