"""Real client libraries run streamed conversations with parallel tools."""

import itertools

import pytest

from tests.provider import assistant, brief, calls, check_prompt, result, user

HEADER = {"X-Conversation-Id": "c"}
QUESTIONS = ["Weather in Oslo?", "yes", "yes"]
POLICIES = [
    {"policy": "window", "turns": 1},
    {"policy": "token_budget", "max_tokens": 100},
    {"policy": "summary", "turns": 1, "summarizer": "summarizer"},
]

native_and_bridged = pytest.mark.parametrize("route", [{}, {"chat_only": True}], ids=["native", "bridged"])


def weather(city: str) -> str:
    """The weather in a city."""
    return "sunny"


@pytest.fixture(autouse=True)
def model(provider):
    """Answers each question with two calls, and their results with OK."""
    ids = itertools.count()

    def respond(body):
        sent = body.get("messages") or body["input"]
        if "messages" in body:
            check_prompt(sent)
        if sent[-1].get("role") == "user":
            return calls(f"call_{next(ids)}", f"call_{next(ids)}", reasoning_content="hm")
        return assistant("OK")

    provider.respond = respond


def check_without_litellm(provider):
    assert {headers["user-agent"] for headers in provider.headers} == {"backscroll"}


def check_stored_once(client, provider):
    expected = []
    for n, question in enumerate(QUESTIONS):
        a, b = f"call_{2 * n}", f"call_{2 * n + 1}"
        expected += [question, f"call:{a},{b}", f"result:{a}", f"result:{b}", "OK"]
    assert (client.stored(), client.superseded()) == (expected, [])
    provider.script.append("Hello again")
    client.say("I am a new client")
    assert brief(provider.prompt)[-6:] == [*expected[-5:], "I am a new client"]


@pytest.mark.parametrize(("style", "memory"), list(zip(["object", "dump", "helper"], POLICIES, strict=True)))
def test_openai_sdk(serve, provider, style, memory):
    client, messages = serve(memory), []
    for question in QUESTIONS:
        messages.append(user(question))
        for _ in range(2):
            options = {"model": "main", "messages": messages, "extra_headers": HEADER}
            if style == "object":
                reply = client.sdk.chat.completions.create(**options).choices[0].message
            else:
                with client.sdk.chat.completions.stream(**options) as stream:
                    reply = stream.get_final_completion().choices[0].message
            messages += [reply.model_dump() if style == "dump" else reply]
            messages += [result(call.id) for call in reply.tool_calls or ()]
    check_stored_once(client, provider)


def test_langchain(client, provider):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(
        ChatOpenAI(model="main", base_url=f"{client.url}/v1", api_key="k", default_headers=HEADER), [weather]
    )
    messages = []
    for question in QUESTIONS:
        *_, (_, state) = agent.stream(
            {"messages": [*messages, user(question)]}, stream_mode=["messages", "values"]
        )
        messages = state["messages"]
    assert all(request["stream"] for request in provider.requests)
    check_stored_once(client, provider)


@native_and_bridged
async def test_agents_sdk(serve, provider, route):
    from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    client, items = serve(route=route), []
    sdk = AsyncOpenAI(base_url=f"{client.url}/v1", api_key="k", default_headers=HEADER)
    config = RunConfig(model_provider=OpenAIProvider(openai_client=sdk), tracing_disabled=True)
    agent = Agent("Forecaster", instructions="Be brief.", model="main", tools=[function_tool(weather)])
    for question in QUESTIONS:
        run = Runner.run_streamed(agent, [*items, user(question)], run_config=config)
        async for _ in run.stream_events():
            pass
        assert run.final_output == "OK"
        items = run.to_input_list()
    check_without_litellm(provider)
    check_stored_once(client, provider)


@native_and_bridged
async def test_pydantic_ai(serve, provider, route):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client, history = serve(route=route), []
    sdk = AsyncOpenAI(base_url=f"{client.url}/v1", api_key="k", default_headers=HEADER)
    agent = Agent(OpenAIResponsesModel("main", provider=OpenAIProvider(openai_client=sdk)), tools=[weather])
    for question in QUESTIONS:
        async with agent.run_stream(question, message_history=history) as run:
            assert await run.get_output() == "OK"
        history = run.all_messages()
    check_without_litellm(provider)
    check_stored_once(client, provider)
