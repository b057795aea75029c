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


def test_litellms_spelling_of_a_variable(serve, provider, monkeypatch):
    for name, value in {"K": "upstream-key", "URL": provider.url, "MINE": "test-key", "WHO": "ann"}.items():
        monkeypatch.setenv(name, value)
    route = {"api_key": "os.environ/K", "api_base": "os.environ/URL", "params": {"user": "os.environ/WHO"}}
    serve(route=route | {"system": "$PRICE"}, auth={"keys": {"a": ["os.environ/MINE"]}}).say("U1")
    assert (provider.headers[0]["authorization"], provider.requests[0]["user"]) == (
        "Bearer upstream-key",
        "ann",
    )
    assert provider.prompt[0]["content"] == "$PRICE"


def test_settings_that_take_effect_are_accepted():
    config = parse("""
        store: {volatile: true}
        server: {cors_origins: ["*", "HTTP://localhost:3000/", "https://app.example:443"]}
        routes:
          a: {model: openai/a, params: {metadata: {team: x}}, fallbacks: ["b-*"]}
          c: {model: azure/c, params: {api_version: "1", top_k: 4, extra_body: {guardrails: [pii]}}}
          "*": {}
          "b-*": {}
    """)
    assert (config.store.volatile, parse("").store.volatile) == (True, False)
    assert config.server.cors_origins == ["*", "http://localhost:3000", "https://app.example"]


def test_params_that_are_written_as_text_get_their_types(monkeypatch):
    monkeypatch.setenv("N", "1500")
    text = "routes: {a: {params: {max_tokens: os.environ/N, top_p: '0.5', store: 'false', user: '7'}}}"
    assert parse(text).routes["a"].params == {"max_tokens": 1500, "top_p": 0.5, "store": False, "user": "7"}


def test_a_source_is_loaded_once(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(CLEAN, "utf-8")
    source = Source(str(path))
    first = source.loaded
    path.unlink()
    assert source.loaded.store is first.store
    assert (first.text, first.config) == (CLEAN.encode(), parse(CLEAN))


@pytest.mark.parametrize("text", ["store: {url: 'mongodb://h'}", "routes: {a: {params: {rpm: 1}}}"])
def test_serve_and_check_give_the_same_message(tmp_path, text):
    path = tmp_path / "config.yaml"
    path.write_text(text)
    served, checked = (
        subprocess.run([*COMMAND, command, "--config", path], capture_output=True, text=True, cwd=ROOT)
        for command in ("serve", "check")
    )
    assert (served.returncode, served.stderr) == (1, checked.stderr)
    assert checked.stderr.startswith(f"backscroll: {path}: ")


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
        ("auth: {tenants: {a: []}}", "needs `forward: true`"),
        ("auth: {forward: true, tenants: {a: [SECRET]}}", "sha256sum"),
        (f"auth: {{forward: true, tenants: {{a: [{'f' * 32}], b: [{'f' * 32}]}}}}", "share a key"),
        ("auth: {keys: {a: [SECRET]}, anonymous: true}", "choose one"),
        ("server: {host: 0.0.0.0}", "BACKSCROLL_API_KEY"),
        ("server: {port: 70000}", "at most 65535"),
        ("server: {workers: 2}\nstore: {url: 'memory://'}", "one process"),
        ("store: {url: 'mongodb://u:SECRET@h'}", "store.url"),
        ("store: {ttl: forever}", "store.ttl"),
        ("- a list", "top level"),
        ("routes: {a: {api_key: os.environ/UNSET_NAME}}", "a.api_key: the environment variable UNSET_NAME"),
        ("routes: {a: {api_key: $SECRET}}", "${NAME}"),
        ("routes: {a: {api_key: 'os.environ[\"SECRET\"]'}}", "${NAME}"),
        ("routes: {a: {api_key: '${env:SECRET}'}}", "${NAME}"),
        ("auth: {keys: {a: ['%SECRET%']}}", "${NAME}"),
        ("routes: {a: {params: {rpm: 1}}}", "routes.a: `params` cannot set `rpm`"),
        ("routes: {a: {params: {temperature: '0,5'}}}", "`params.temperature` must be a number"),
        ("server:\n  port:\u00a04100\n  host: localhost", "no-break"),
        ("routes: {a: {params: {TPM: 1}}}", "server.max_requests"),
        ("routes: {a: {params: {max_budget: 1}}}", "no budgets"),
        ("routes: {a: {params: {input_cost_per_token: 1}}}", "no budgets"),
        ("routes: {a: {params: {weight: 2}}}", "`fallbacks`"),
        ("routes: {a: {params: {timeout: 5}}}", "the route's own `timeout`"),
        ("routes: {a: {params: {stream_timeout: 5}}}", "the route's own `timeout`"),
        ("routes: {a: {params: {base_url: 'http://h'}}}", "`api_base`"),
        ("routes: {a: {params: {context_window: 5}}}", "beside `params`"),
        ("routes: {a: {params: {guardrails: [pii]}}}", "extra_body"),
        ("routes: {a: {params: {caching: true}}}", "no cache"),
        ("routes: {a: {params: {langfuse_secret_key: SECRET}}}", "no callbacks"),
        ("routes: {a: {params: {messages: []}}}", "cannot set `messages`"),
        ("routes: {a: {params: {extra_body: [a]}}}", "`key: value` pairs"),
        ("routes: {a: {model: anthropic/c, params: {metadata: {a: b}}}}", "extra_body"),
        ("routes: {'*': {}, 'gpt-*': {system: x}}", "routes.gpt-*: `*` comes first"),
        ("server: {cors_origins: [app.example]}", "such as https://app.example"),
        ("server: {cors_origins: ['https://app.example/chat']}", "no path"),
        ("server: {cors_origins: ['https://*.example']}", "wildcard"),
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
