"""Real coding agents, run in a scratch folder against a scripted model on loopback."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUBTASK = "Count the files, as a sub-agent."


def _anthropic(call, number):
    block = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "mock", "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(call, number):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if call and isinstance(call[1], str):
        item = {"type": "custom_tool_call", "call_id": f"call_{number}", "name": call[0], "input": call[1]}
    elif call:
        item = {"type": "function_call", "call_id": f"call_{number}", "name": call[0], "arguments": json.dumps(call[1])}
    return [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}"}},
    ]


def _gemini(call, _):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


@contextmanager
def scripted_model(calls, subagent_calls=()):
    """Its URL, and the requests that it got. Each request that offers tools gets the next call."""
    left, subagent_left, requests = list(calls), list(subagent_calls), []

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request)
            script = subagent_left if SUBTASK in json.dumps(request.get("messages", [])[:1]) else left
            call = script.pop(0) if script and request.get("tools") else None
            api = _responses if "responses" in self.path else _anthropic if "messages" in self.path else _gemini
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in api(call, len(requests)):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def environment(home):
    """Nothing of the user's own."""
    folders = [os.path.dirname(shutil.which(name) or "") for name in ("node", "git")]
    return {"HOME": str(home), "PATH": os.pathsep.join([*folders, "/usr/bin", "/bin"]), "SHELL": "/bin/bash"}


def project(folder, home):
    """A repository whose last commit is rewritten, and its remote in a folder beside it."""
    script = """git init -q --bare remote.git; git init -q -b main project; cd project
    git config user.name Test; git config user.email test@example.com; echo hello > notes.txt
    git add .; git commit -qm first; git remote add origin ../remote.git; git push -q origin main
    git commit -q --amend -m rewritten"""
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environment(home), check=True)
    return folder / "project"


def _claude_code(home, url, prompt):
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy"}
    variables |= dict.fromkeys(
        ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"], "1"
    )
    return ["-p", prompt, "--permission-mode", "default", "--allowedTools", "Bash,Read,Write,Agent"], variables


def _codex(home, url, prompt):
    options = {
        "model_provider": '"mock"',
        "model_providers.mock": f'{{name="mock", base_url="{url}/v1", env_key="MOCK_KEY", wire_api="responses"}}',
        "check_for_update_on_startup": "false",
        "analytics.enabled": "false",
        "feedback.enabled": "false",
        "features.plugins": "false",
        "features.apps": "false",
    }
    flags = [word for name, value in options.items() for word in ("-c", f"{name}={value}")]
    (home / ".codex").mkdir(exist_ok=True)
    # A person trusts a new hook once, in Codex's own screen. The flag is Codex's way to do that in a script.
    trust = "--dangerously-bypass-hook-trust"
    return ["exec", *flags, "-m", "gpt-5.5", "-s", "danger-full-access", trust, prompt], {"MOCK_KEY": "dummy"}


def _gemini_cli(home, url, prompt):
    path = home / ".gemini" / "settings.json"
    path.parent.mkdir(exist_ok=True)
    settings = json.loads(path.read_text()) if path.exists() else {}
    settings |= {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    path.write_text(json.dumps(settings))
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_NO_RELAUNCH": "true"}
    return ["-m", "gemini-2.5-flash", "--yolo", "-p", prompt], variables


AGENTS = {"claude-code": ("claude", _claude_code), "codex": ("codex", _codex), "gemini-cli": ("gemini", _gemini_cli)}


def run(agent, programs, home, folder, url, prompt):
    program, prepare = AGENTS[agent]
    arguments, variables = prepare(home, url, prompt)
    return subprocess.run(
        [os.path.join(programs, program), *arguments],
        cwd=folder,
        env=environment(home) | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
    )
