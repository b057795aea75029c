import subprocess

import pytest

from middleware.errors import ConfigError
from proxy.config import Source, check_serving
from tests.harness import COMMAND, ROOT

CLEAN = """\
memory: {policy: token_budget, max_tokens: 500}
routes:
  support:
    model: openai/gpt-4o-mini
    system: Réponds en français. 日本語
"""


def parse(text):
    config = Source("config.yaml").parse(text if isinstance(text, bytes) else text.encode())
    check_serving(config)
    return config


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("token_budget", "Token_Budget").replace("routes", "Routes").replace("model", "MODEL"),
        CLEAN.replace("token_budget", "token-budget").replace("500", '"500"'),
    ],
)
def test_however_it_is_saved(saved):
    assert parse(saved) == parse(CLEAN)


def test_the_shipped_config_is_the_built_in_default():
    assert parse((ROOT / "config.yaml").read_bytes()) == parse("")


def test_the_key_in_the_environment_may_be_a_tenants(monkeypatch):
    monkeypatch.setenv("BACKSCROLL_API_KEY", "k")
    assert parse("auth: {keys: {acme: k}}").auth.keys == {"acme": ["k"]}
    assert parse("auth: {keys: {acme: j}}").auth.keys == {"acme": ["j"], "default": ["k"]}


def test_the_environment_and_flags(monkeypatch):
    monkeypatch.setenv("PORT", "5000")
    monkeypatch.setenv("KEY", "a: {b} #c")
    text = b"""
        server: {port: "${PORT}", host: localhost}
        auth: {keys: {a: "${KEY}"}}
        routes: {4.10: {system: "$${KEY}"}}
    """
    config = Source("c", {"host": "::1"}).parse(text)
    assert (config.server.port, config.server.host, config.auth.keys) == (5000, "::1", {"a": ["a: {b} #c"]})
    assert config.routes["4.10"].system == "${KEY}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("routes: {a: {modle: x}}", "routes.a: unknown key `modle`. Did you mean `model`?"),
        ("memory: {policy: windw}", "Did you mean `window`?"),
        ("memory: {max_tokens: 5}", "memory: needs `policy`"),
        ("memory: {policy: window, turns: 0}", "memory.turns: must be at least 1"),
        ("memory: {policy: window, turns: many}", "memory.turns: expected a whole number"),
        ("memory: {policy: window, max_tokens: 5}", "`max_tokens` does not apply"),
        ("memory: {policy: none, recall: {max_tokens: 5}}", "`recall` does not apply"),
        ("memory: {policy: summary, summarizer: nope}", "no route `nope`"),
        ("routes: {a: {fallbacks: [nope]}}", "routes.a.fallbacks: there is no route `nope`"),
        ("routes: {a: {api_base: localhost}}", "http://"),
        ("routes: {a: {api_base: 'http://h:80a'}}", "http://"),
        ("routes: {a: {api_base: 'http://u:SECRET@h'}}", "no user or password"),
        ("routes: {a: {model: '*', api_key: SECRET}}", "any provider"),
        ("routes: {a: {api_key: '${A:-SECRET}'}}", "cannot have a default"),
        ("auth: {forward: true}\nroutes: {a: {params: {extra_headers: {}}}}", "caller's key"),
        ("routes: {a: {timeout: soon}}", "routes.a.timeout"),
        ("routes: {'*': {api_key: SECRET}}", "any provider"),
        ("routes: {a: {}, a: {}}", "line 1: `a` is given twice"),
        ("routes: {a: {api_key: '${UNSET_NAME}'}}", "routes.a.api_key: the environment variable UNSET_NAME"),
        ("routes:\n\ta: SECRET", "line 2"),
        ("auth: {keys: {a: [SECRET], b: [SECRET]}}", "share a key"),
        ("auth: {keys: {a: ['']}}", "blank key"),
        ("auth: {keys: {a: [SECRET]}, anonymous: true}", "choose one"),
        ("server: {host: 0.0.0.0}", "BACKSCROLL_API_KEY"),
        ("server: {port: 70000}", "at most 65535"),
        ("server: {workers: 2}\nstore: {url: 'memory://'}", "one process"),
        ("store: {url: 'mongodb://u:SECRET@h'}", "store.url"),
        ("store: {ttl: forever}", "store.ttl"),
        ("- a list", "top level"),
        (b"routes: {caf\xe9: {}}", "UTF-8"),
    ],
)
def test_a_mistake_gets_one_message(text, said):
    with pytest.raises(ConfigError) as caught:
        parse(text)
    assert said in str(caught.value)
    assert "SECRET" not in str(caught.value)


def test_serve_stops_without_a_traceback(tmp_path):
    (tmp_path / "bad.yaml").write_text("memroy: {}")
    for name in "bad.yaml", "missing.yaml":
        ran = subprocess.run(
            [*COMMAND, "serve", "--config", tmp_path / name], capture_output=True, text=True, cwd=ROOT
        )
        assert (ran.returncode, len(ran.stderr.splitlines()), name in ran.stderr) == (1, 1, True)
