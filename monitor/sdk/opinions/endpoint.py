"""A model behind an OpenAI-compatible endpoint."""

import json
from urllib.parse import urlsplit

from monitor.config.opinions import OpinionSettings
from monitor.config.secrets import secret
from monitor.errors import DivmonError
from monitor.sdk.opinions.adviser import Adviser

_PATH = "/chat/completions"
_REPLY_BYTES = 1 << 20


def endpoint_adviser(settings: OpinionSettings) -> Adviser | None:
    """None without `opinion_url`. Raises `DivmonError` for a setting that cannot work."""
    if not settings.opinion_url:
        return None
    if not settings.opinion_model:
        raise DivmonError("--opinion-url needs --opinion-model, the name of the model to ask")
    endpoint = _Endpoint(settings)
    return Adviser(endpoint, settings.opinion_model, timeout=settings.opinion_timeout, check=settings.opinion_check)


class _Endpoint:
    def __init__(self, settings: OpinionSettings) -> None:
        # Imported here, since it would double the time that the SDK takes to load.
        import urllib.request

        self._settings = settings
        self._url = _completions_url(settings.opinion_url or "")
        self._key = secret(settings.opinion_key, settings.opinion_key_file, "--opinion-key")
        # It has no handler for redirects, which would take the question to an address that nobody chose.
        self._opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
            self._opener.add_handler(handler())
        self._request = urllib.request.Request

    def __call__(self, system: str, message: str) -> str:
        # Reasoning models refuse a temperature and `max_tokens`, so the request has neither.
        messages = [{"role": "system", "content": system}, {"role": "user", "content": message}]
        body = json.dumps({"model": self._settings.opinion_model, "messages": messages}).encode()
        headers = {"Content-Type": "application/json", "User-Agent": "divmon"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        request = self._request(self._url, body, headers)
        with self._opener.open(request, timeout=self._settings.opinion_timeout) as response:
            if response.status != 200:
                setting = "key" if response.status in (401, 403) else "url and --opinion-model"
                raise DivmonError(f"the endpoint answered HTTP {response.status}; check --opinion-{setting}")
            reply = response.read(_REPLY_BYTES)
        try:
            return str(json.loads(reply)["choices"][0]["message"]["content"])
        except (ValueError, LookupError, TypeError):
            raise DivmonError("the endpoint's reply is no chat completion; check --opinion-url") from None


def _completions_url(url: str) -> str:
    """No message quotes the URL, since its query may hold a key."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise DivmonError("--opinion-url must start with http:// or https://, as in http://127.0.0.1:11434/v1")
    if parts.username is not None:
        raise DivmonError("--opinion-url must hold no user or password; give the key with --opinion-key")
    return parts._replace(path=(parts.path.rstrip("/").removesuffix(_PATH) or "/v1") + _PATH).geturl()
