import asyncio
import base64

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from monitor import access
from monitor.config.settings import HttpSettings
from monitor.errors import DivmonError


def ask(token, method="GET", path="/", **headers):
    async def welcome(_):
        return web.Response()

    async def run():
        app = web.Application(middlewares=[access.middleware(HttpSettings(http_token=token), "the page", ["/healthz"])])
        app.router.add_route("*", "/{path:.*}", welcome)
        async with TestClient(TestServer(app)) as client:
            return await client.request(method, path, headers=headers)

    return asyncio.run(run())


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "monitor.example", "localhost.example"])
@pytest.mark.parametrize("token", [None, "", " \n"])
def test_off_loopback_a_token_is_required(host, token):
    with pytest.raises(DivmonError, match=r"OTLP would be open .* set --http-token"):
        access.middleware(HttpSettings(http_host=host, http_token=token), "OTLP")
    assert access.require_token(HttpSettings(http_host=host, http_token="t\n"), "OTLP") == "t"


@pytest.mark.parametrize("header", ["Bearer pä:ss", "bearer  pä:ss", basic("anyone:pä:ss"), basic(":pä:ss")])
def test_the_token_is_taken_from_a_program_or_a_browser(header):
    assert ask("pä:ss", Authorization=header, Host="monitor.example").status == 200


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer secre", "secret", "Basic ü", "Basic /w==", basic("secret:")])
def test_anything_else_is_asked_to_log_in(header):
    response = ask("secret", Authorization=header)
    assert response.status == 401
    assert response.headers["WWW-Authenticate"].startswith("Basic ")


def test_an_open_path_needs_nothing():
    assert ask("secret", path="/healthz").status == 200
    assert ask("secret", path="/healthz/more").status == 401


def test_without_a_token_only_loopback_names_are_served():
    for host in ("localhost:9465", "LOCALHOST", "127.0.0.1:1", "[::1]:9465"):
        assert ask(None, Host=host).status == 200
    for host in ("rebound.example:9465", "127.0.0.1.rebound.example", "[::1"):
        assert ask(None, Host=host).status in (400, 403)


@pytest.mark.parametrize("token", [None, "secret"])
def test_a_foreign_page_may_link_but_not_post(token):
    headers = {"Authorization": basic(":secret"), "Host": "localhost:9465"}
    for origin in ("https://other.example", "null", "http://localhost:3000"):
        assert ask(token, "POST", Origin=origin, **headers).status == 403
        assert ask(token, "GET", Origin=origin, **headers).status == 200
    assert ask(token, "POST", Origin="http://localhost:9465", **headers).status == 200
    assert ask(token, "POST", **headers).status == 200
