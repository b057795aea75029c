"""Proxy settings mean to us what they mean to the openai SDK. Nothing here opens a connection."""

import os

import httpx2
import openai
import pytest

from middleware.errors import ApiError
from proxy.providers.proxies import proxy_for

URLS = [
    f"{scheme}://{host}{port}/v1"
    for scheme in ("http", "https")
    for host in (
        *("llm.test", "LLM.test", "api.llm.test", "myllm.test", "localhost", "a.localhost", "bücher.test"),
        *("10.1.2.3", "10.2.0.1", "110.1.2.3", "127.0.0.1", "[::1]", "[fd00::5]"),
    )
    for port in ("", ":80", ":443", ":8000")
]
PROXIES = [
    {},
    {"HTTP_PROXY": "http://one.test:1"},
    {"HTTPS_PROXY": "two.test:2"},
    {"ALL_PROXY": "all.test:3", "https_proxy": "https://two.test:2", "HTTPS_PROXY": "http://upper.test:4"},
    {"all_proxy": "http://ann:secret@all.test:3", "HTTP_PROXY": ""},
]
EXEMPTIONS = [
    *("", "*", "x.test, *", "llm.test", ".llm.test", "*.llm.test", "LLM.TEST", " x.test , llm.test,"),
    *("llm.test:8000", "llm.test:443", ".llm.test:80", "localhost", "localhost:8000", "bücher.test"),
    *("10.1.2.3", "10.1.2.3:8000", "10.1.0.0/16", "10.1.2.3/8", "10.0.0.0/99", "10.*", "127.0.0.0/8,::1"),
    *("[::1]", "[::1]:8000", "fd00::/8", "[fd00::]/8", "http://llm.test", "https://llm.test:8000"),
    *("https://llm.test:443", "all://*.llm.test", "http://10.0.0.0/8", "http://llm.test/", "http://"),
    *("llm.test/v1", "llm.test:port", "<local>", "[", "x.test;llm.test", "*llm.test", "*:8000"),
]


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


class Noted(httpx2.BaseTransport):
    """In place of the SDK's transports: it notes the proxy that it was made for."""

    def __init__(self, proxy=None, **_):
        self.address = str(proxy.url.copy_with(username=(proxy.auth or [None])[0])) if proxy else ""


@pytest.mark.parametrize("exempt", EXEMPTIONS)
def test_the_same_choice_as_the_sdk(monkeypatch, exempt):
    monkeypatch.setattr("httpx2._client.HTTPTransport", Noted)
    for proxies in PROXIES:
        with monkeypatch.context() as patch:
            for name, value in (proxies | {"NO_PROXY": exempt}).items():
                patch.setenv(name, value)
            sdk = openai.OpenAI(api_key="k")._client
            transports = {url: sdk._transport_for_url(httpx2.URL(url)) for url in URLS}
            theirs = {url: transport.address or None for url, transport in transports.items()}
            ours = {url: proxy_for(url) for url in URLS}
        assert {url: proxy and proxy.replace(":secret", "") for url, proxy in ours.items()} == theirs


@pytest.mark.parametrize(
    "proxy", ["socks5://ann:secret@p.test:1080", "socks5h://p.test", "ftp://p.test", "http://p.test:x"]
)
def test_a_proxy_that_cannot_be_used_is_named(monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    monkeypatch.setenv("NO_PROXY", "near.test")
    assert proxy_for("https://near.test/v1") is None
    with pytest.raises(ApiError, match=r"ALL_PROXY.*HTTPS_PROXY.*NO_PROXY") as caught:
        proxy_for("https://llm.test/v1")
    assert "secret" not in str(caught.value)
