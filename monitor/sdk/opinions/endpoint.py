"""A model behind an OpenAI-compatible endpoint."""

import json
import re

from monitor.config.opinions import OpinionSettings
from monitor.config.secrets import secret
from monitor.errors import DivmonError
from monitor.sdk.http import Endpoint
from monitor.sdk.opinions.adviser import Adviser


def endpoint_adviser(settings: OpinionSettings) -> Adviser | None:
    """None without `opinion_url`. Raises `DivmonError` for a setting that cannot work."""
    if not (url := settings.opinion_url):
        return None
    if not settings.opinion_model:
        raise DivmonError("--opinion-url needs --opinion-model, the name of the model to ask")
    key = secret(settings.opinion_key, settings.opinion_key_file, "--opinion-key")
    path = "/v1/chat/completions" if re.fullmatch(r"[^/]*//[^/]*/*(\?.*)?", url) else "/chat/completions"
    endpoint = Endpoint(url, path, key, url_flag="--opinion-url", token_flag="--opinion-key")

    def ask(system: str, message: str) -> str:
        # Reasoning models refuse a temperature and `max_tokens`, so the request has neither.
        messages = [{"role": "system", "content": system}, {"role": "user", "content": message}]
        body = json.dumps({"model": settings.opinion_model, "messages": messages}).encode()
        status, reply = endpoint.post(body, {"Content-Type": "application/json"}, settings.opinion_timeout)
        if status != 200:
            setting = "key" if status in (401, 403) else "url and --opinion-model"
            raise DivmonError(f"the endpoint answered HTTP {status}; check --opinion-{setting}")
        try:
            return str(json.loads(reply)["choices"][0]["message"]["content"])
        except (ValueError, LookupError, TypeError):
            raise DivmonError("the endpoint's reply is no chat completion; check --opinion-url") from None

    return Adviser(ask, settings.opinion_model, timeout=settings.opinion_timeout, check=settings.opinion_check)
