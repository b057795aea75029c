"""What we rely on in litellm beyond its documented interface. An upgrade that changes any of it fails here.

What our changes to it achieve is tested through the server: its transport in test_limits.py and
test_upstreams.py, and its errors for each provider in test_providers.py. The fast ways call its transforms,
and the test_fast_*.py files compare what they make of them with what litellm itself does.
"""

import hashlib
import json
import os
import subprocess
import sys
from importlib.metadata import distribution

import pytest
from tiktoken_ext import openai_public

from middleware.messages import tokens
from proxy.config.environment import prepare_environment
from tests.harness import ROOT
from tests.provider import DONE, USAGE, Fail, Raw, chunk, user

# Fails if a module changes the environment, or if litellm reads a .env or reaches for the network.
IMPORT_EVERYTHING = """
import importlib, json, os, pathlib, sys
import dotenv
import numpy  # It sets a variable for OpenBLAS while it loads, and removes it.

seen = []

def audit(event, arguments):
    if event in ("os.putenv", "os.unsetenv"):
        seen.append(f"{event} {arguments[0]}")
    if event in ("socket.connect", "socket.getaddrinfo"):
        seen.append(event)
        raise OSError("no network")

sys.addaudithook(audit)
dotenv.load_dotenv = lambda *args, **kwargs: seen.append("load_dotenv")
before = dict(os.environ)
import middleware, proxy
root = pathlib.Path(proxy.__file__).parent.parent
files = [file for package in ("middleware", "proxy") for file in sorted((root / package).rglob("*.py"))]
names = [".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__") for file in files]
for name in names:
    if "litellm" not in name and ".fast" not in name:
        importlib.import_module(name)
report = {"modules": len(names), "loaded_early": "litellm" in sys.modules, "ours": list(seen)}
report["is_same_before_start"] = dict(os.environ) == before

from proxy.config.environment import prepare_environment
prepare_environment()
seen.clear()
before = dict(os.environ)
prepare_environment()
for name in names:
    importlib.import_module(name)
report["with_litellm"] = list(seen)

import litellm
seen.clear()
litellm.token_counter(model="gpt-4o", text="Hello")
litellm.token_counter(model="llama-3", text="Hello")
report["counting"] = [event for event in seen if "TIKTOKEN_CACHE_DIR" not in event]
report["is_same_after_start"] = dict(os.environ) == before
report["sees_key"] = "OPENAI_API_KEY" in os.environ
print(json.dumps(report))
"""


@pytest.fixture
def litellm():
    import litellm

    from proxy.upstreams.litellm_setup import set_up_litellm

    set_up_litellm()
    return litellm


@pytest.fixture
async def call(litellm, provider):
    """Calls litellm itself, with no server of ours in between."""

    async def call(function="acompletion", **arguments):
        address = {"model": "openai/main", "api_base": provider.url, "api_key": "key", "max_retries": 0}
        question = {"input": "U"} if function == "aresponses" else {"messages": [user("U")]}
        return await getattr(litellm, function)(**address | question | arguments)

    yield call
    await litellm.close_litellm_async_clients()


def test_only_start_up_changes_the_environment_and_litellm_obeys_it(tmp_path):
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "OPENAI_API_KEY": "key"}
    command = [sys.executable, "-c", IMPORT_EVERYTHING]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report.pop("modules") > 100
    assert report == {
        "loaded_early": False,
        "ours": [],
        "is_same_before_start": True,
        "with_litellm": [],
        "counting": [],
        "is_same_after_start": True,
        "sees_key": False,
    }


@pytest.mark.parametrize("via", ["litellm"])
def test_serving_leaves_the_environment_alone(serve, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    prepare_environment()
    before = dict(os.environ)
    serve().say("U1", stream=True)
    assert dict(os.environ) == before


@pytest.mark.parametrize("via", ["litellm"])
def test_many_equal_chunks_are_not_taken_for_a_loop(client, provider):
    provider.script.append(Raw([chunk({"content": "-----"}) * 300, chunk(finish="stop"), DONE]))
    assert client.say("U1", stream=True) == "-----" * 300


def test_the_switches_that_we_set_exist(litellm):
    source = distribution("litellm").locate_file("litellm/__init__.py").read_text()
    for name in "suppress_debug_info", "disable_streaming_logging":
        assert f"\n{name}:" in source or f"\n{name} =" in source
    assert "groq" in litellm.openai_compatible_providers
    assert litellm.verbose_logger.name == "LiteLLM"


async def test_a_stream_says_how_far_it_is(call, provider):
    late = chunk({"content": "late"}, usage=USAGE)
    provider.script.append(Raw([chunk({"content": "a"}), chunk(finish="length"), late, DONE]))
    stream = await call(stream=True)
    await anext(stream)
    assert (stream.custom_llm_provider, stream.sent_last_chunk) == ("openai", False)
    assert (stream.received_finish_reason, stream.intermittent_finish_reason) == (None, None)
    assert (stream.received_any_finish_reason, dict(stream.received_finish_reasons)) == (False, {})

    await anext(stream)
    assert (stream.sent_last_chunk, stream.received_any_finish_reason) == (True, True)
    assert (stream.received_finish_reason, stream.intermittent_finish_reason) == ("length", "length")
    assert (dict(stream.received_finish_reasons), stream.final_usage()) == ({0: "length"}, None)

    (raw,) = [each async for each in stream.completion_stream]
    assert (raw.usage.total_tokens, stream.chunk_creator(raw).choices[0].delta.content) == (10, "late")


async def test_a_bridged_response_shows_its_chat_stream(call):
    stream = await call("aresponses", stream=True, use_chat_completions_api=True)
    chat_stream = stream.litellm_custom_stream_wrapper
    assert not chat_stream.sent_last_chunk
    assert [event async for event in stream]
    assert (chat_stream.sent_last_chunk, chat_stream.received_finish_reason) == (True, "stop")


async def test_an_error_holds_the_providers_status_headers_and_body(call, provider, litellm):
    provider.script.append(Fail(429, "not today", {"retry-after": "7"}))
    with pytest.raises(litellm.exceptions.RateLimitError) as caught:
        await call()
    error = caught.value
    assert (error.status_code, error.litellm_response_headers["retry-after"]) == (429, "7")
    assert error.message.startswith("litellm.RateLimitError: ")
    assert error.__context__ is not None


async def test_an_error_in_a_stream_holds_its_cause(call, provider, litellm):
    provider.script.append(Raw([chunk({"content": "a"}), b'data: {"error": {"message": "not today"}}\n\n']))
    with pytest.raises(litellm.exceptions.MidStreamFallbackError) as caught:
        [each async for each in await call(stream=True)]
    assert "not today" in caught.value.original_exception.message


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        (Fail(429, "not today"), 429, "not today"),
        (Fail(400, "This model's maximum context length is 9 tokens."), 400, "This model's maximum"),
    ],
)
@pytest.mark.parametrize("via", ["litellm"])
def test_litellms_wrapping_is_taken_off_an_error(client, provider, failure, status, message):
    provider.script.append(failure)
    response = client.http.post("/v1/chat/completions", json={"model": "main", "messages": [user("U")]})
    assert (response.status_code, response.json()["error"]["message"][: len(message)]) == (status, message)


def test_a_key_that_litellms_client_misses_is_named(serve):
    client = serve(route={"model": "azure/x", "api_key": None, "params": {"api_version": "2024-10-21"}})
    response = client.http.post("/v1/chat/completions", json={"model": "main", "messages": [user("U")]})
    assert (response.status_code, "AZURE_API_KEY" in response.text) == (401, True)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_can_be_stopped_before_it_connects(call, provider, stream):
    from proxy.providers.ways import FAST_PROVIDERS
    from proxy.upstreams.litellm_http import Stopped, can_be_stopped, stopping

    async def call_and_read(model):
        reply = await call(model=model, stream=stream)
        await anext(reply)

    assert can_be_stopped()
    for name in FAST_PROVIDERS:
        with stopping(), pytest.raises(Stopped) as stopped:
            await call_and_read(f"{name}/main")
        assert str(stopped.value.request.url).startswith(provider.url)
    assert not provider.requests


def test_no_provider_with_a_fast_way_has_litellm_mend_and_resend_a_refused_request(litellm):
    from proxy.providers.ways import COMPATIBLE_PROVIDERS

    for name in COMPATIBLE_PROVIDERS:
        config = litellm.utils.ProviderConfigManager.get_provider_chat_config("m", litellm.LlmProviders(name))
        assert config.max_retry_on_unprocessable_entity_error == 0


def test_the_refusal_of_geminis_that_litellm_retries_is_the_one_that_we_hand_over(litellm):
    from litellm.llms.vertex_ai.gemini import rejected_thought_signature_retry as retry

    from proxy.upstreams.fast import _REFUSALS_FOR_LITELLM

    assert retry._REJECTED_SIGNATURE_MARKER in _REFUSALS_FOR_LITELLM["gemini"]


def test_only_geminis_pause_in_a_long_reply_makes_litellm_call_again(litellm):
    from litellm.llms.vertex_ai.gemini import long_decode

    assert long_decode.HOP_END_FINISH_REASON == "CONTINUATION"
    assert long_decode.continuation_cap_of({"generationConfig": {}}) is None
    assert long_decode.continuation_cap_of({"generationConfig": {"max_output_tokens": 9}}) == 9


def test_our_tokenizer_is_tiktokens_o200k(monkeypatch):
    wanted = {}
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda url, **check: wanted.update(check))
    pattern = openai_public.o200k_base()["pat_str"]
    table = distribution("litellm").locate_file(tokens._TABLE).read_bytes()
    assert hashlib.sha256(table).hexdigest() == wanted["expected_hash"]
    without_lookahead, _, rest = pattern.rpartition(r"|\s+(?!\S)")
    assert tokens.encoding()._pat_str == rf"(?:{without_lookahead})|\s+(?!\S){rest}"  # Only grouped.
    assert tokens.encoding().encode_ordinary("hello world") == [24912, 2375]
