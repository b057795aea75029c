"""Valid requests and replies of each API, which between them have all that we read."""

import json

from tests import claude, dialects
from tests.differential import CITY, PICTURE, TOOLS
from tests.provider import USAGE, Provider, assistant, calls, response_events, result, system, user
from tests.responses import IMAGE, TOOLSETS

CHAT, RESPONSES, MESSAGES = APIS = "chat/completions", "responses", "messages"
GEMINI = "gemini"

_text = claude.text
_MARKED = {"cache_control": {"type": "ephemeral"}}
_THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "S"}
_PDF = {"file_data": "data:application/pdf;base64,JVBERi0=", "filename": "a.pdf"}
_PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}
_CITED = {"type": "char_location", "cited_text": "Sun", "document_index": 0}
_REASONING = {
    "reasoning_content": "hm",
    "thinking_blocks": [_THOUGHT, {"type": "redacted_thinking", "data": "E"}],
    "reasoning_details": [{"type": "reasoning.text", "text": "hm", "index": 0, "signature": "S"}],
    "reasoning_items": [{"type": "reasoning", "id": "rs_0", "summary": [], "encrypted_content": "E"}],
    "provider_specific_fields": {"thought_signatures": ["S"]},
}
_EXTRAS = {
    "refusal": "No.",
    "audio": {"id": "a", "data": "AAAA", "transcript": "Oslo"},
    "images": [PICTURE],
    "annotations": [{"type": "url_citation", "url_citation": {"url": "u", "title": "t", "start_index": 0}}],
    "function_call": {"name": "weather", "arguments": "{}"},
}
_SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Oslo"}},
    {
        "type": "web_search_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": [{"type": "page", "title": "Yr"}],
    },
]
_BLOCKS = [
    _THOUGHT,
    {"type": "redacted_thinking", "data": "E"},
    _text("Looking."),
    claude.use("k", city="Oslo"),
]
_ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "hm"}]}
    | {"encrypted_content": "E", "content": [{"type": "reasoning_text", "text": "hm"}]},
    assistant([{"type": "output_text", "text": "Looking.", "annotations": []}], type="message", id="msg_1"),
    {"type": "function_call", "id": "fc_1", "call_id": "k", "name": "weather", "arguments": '{"a":1}'},
]
_OTHER_ITEMS = [
    {
        "type": "web_search_call",
        "id": "ws_1",
        "status": "completed",
        "action": {"type": "search", "query": "Oslo"},
    },
    {"type": "image_generation_call", "id": "ig_1", "result": "AAAA"},
    assistant([{"type": "refusal", "refusal": "No."}], type="message", id="msg_2"),
    {
        "type": "custom_tool_call",
        "id": "ct_1",
        "call_id": "j",
        "name": "weather",
        "namespace": "n",
        "input": "x",
    },
]
_FORMAT = {"name": "city", "schema": CITY, "strict": True}

REQUESTS = {
    CHAT: [
        {
            "messages": [
                system([_text("Be brief.", **_MARKED)]),
                user([_text("Where?"), PICTURE, {"type": "file", "file": _PDF}]) | {"name": "ann"},
                calls("k", "j", **_REASONING),
                result("k"),
                result("j", [_text("sunny")]),
                assistant("<think>hm</think>Oslo."),
                user("And now?"),
            ]
        },
        {
            "messages": [
                user([{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]),
                assistant(None, **_EXTRAS),
                {"role": "function", "name": "weather", "content": "sunny"},
                user("More?"),
                assistant(
                    "", tool_calls=[{"id": "k", "type": "custom", "custom": {"name": "n", "input": "x"}}]
                ),
                result("k"),
            ]
        },
        {
            "messages": [user("Hi"), assistant("Well")],
            "tools": TOOLS,
            "tool_choice": {"type": "function", "function": {"name": "weather"}},
            "response_format": {"type": "json_schema", "json_schema": _FORMAT},
            "stream_options": {"include_usage": True},
            "metadata": {"a": "b"},
        }
        | {"max_tokens": 2000, "n": 1, "stop": ["."], "user": "ann", "reasoning_effort": "low", "top_p": 1},
    ],
    RESPONSES: [
        {
            "instructions": "Be brief.",
            "input": [
                user([{"type": "input_text", "text": "Where?"}, IMAGE, {"type": "input_file", **_PDF}]),
                *_ITEMS,
                {"type": "function_call_output", "call_id": "k", "output": [_text("sunny"), IMAGE]},
                assistant("Oslo."),
                user("And now?"),
            ],
        },
        {
            "input": [
                {"type": "message", "id": "msg_0", "role": "developer", "content": "Be brief."},
                user("Hi"),
                *_OTHER_ITEMS,
                {"type": "custom_tool_call_output", "call_id": "j", "output": "sunny"},
                {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True},
            ]
        },
        {
            "input": "Hi",
            "tools": [*TOOLSETS[2], *TOOLSETS[4]],
            "tool_choice": {"type": "function", "name": "clock"},
            "text": {"format": {"type": "json_schema", **_FORMAT}, "verbosity": "low"},
            "reasoning": {"effort": "low", "summary": "auto"},
            "include": ["reasoning.encrypted_content"],
        }
        | {"max_output_tokens": 2000, "metadata": {"a": "b"}, "store": False, "truncation": "auto"},
    ],
    MESSAGES: [
        {
            "system": [_text("Be brief.", **_MARKED)],
            "messages": [
                user([_text("Where?"), _PNG]),
                assistant(_BLOCKS),
                user([claude.outcome("k", [_text("sunny"), _PNG], is_error=True), _text("And?")]),
                assistant("Oslo."),
                user("And now?"),
            ],
        },
        {
            "messages": [
                user(
                    [
                        {"type": "document", "title": "Yr", "source": {"type": "text", "data": "Sun"}},
                        {"type": "document", "title": "a.pdf", "source": _PNG["source"]},
                        {"type": "search_result", "title": "Yr", "source": "s", "content": [_text("Sun")]},
                    ]
                ),
                system("Think.") | {"output_config": {"effort": "low"}},
                assistant([*_SEARCH, _text("Oslo.", citations=[_CITED])]),
                user("More?"),
            ]
        },
        {
            "messages": [user("Hi"), assistant("Well")],
            "tools": [{"name": "weather", "description": "Looks.", "input_schema": CITY, **_MARKED}],
            "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
            "thinking": {"type": "enabled", "budget_tokens": 1024},
            "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": CITY}},
        }
        | {"max_tokens": 2000, "metadata": {"user_id": "ann"}, "stop_sequences": ["."]},
    ],
}


def question(api, text="And then?"):
    return {"input": text} if api == RESPONSES else {"messages": [user(text)], "max_tokens": 2000}


def _data_of(events):
    return [json.loads(event.partition(b"data: ")[2]) for event in events]


def _chat(message):
    finish = "tool_calls" if "tool_calls" in message else "stop"
    deltas = [{name: value} for name, value in message.items() if name != "tool_calls"]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": "weather"}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": "{}"}}]})
    chunks = [{"choices": [{"delta": delta}]} for delta in [*deltas, *deltas[1:2]]]
    ending = [dialects.chunk({}, finish), dialects.chunk({}, choices=[], usage=USAGE)]
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = dialects.HEAD | {"object": "chat.completion", "choices": [choice], "usage": USAGE}
    return whole, [dialects.chunk({"role": "assistant"}), *chunks, *ending]


def _response(items):
    whole = Provider().response_for(items)
    return whole, _data_of(response_events(whole))


def _message(blocks):
    whole = claude.message_of(blocks)
    return whole, _data_of(claude.events_of(whole))


def _gemini(*parts):
    chunks = [*map(dialects.candidate, parts[:-1]), dialects.candidate(parts[-1], finish="STOP")]
    return json.loads(json.dumps([dialects.candidate(*parts, finish="STOP"), chunks]))


# Each is a whole body, and the data of a stream's events. The first of each API is plain text.
REPLIES = {
    CHAT: [
        _chat(assistant("Oslo.")),
        _chat(calls("k", "j", **_REASONING) | {"content": "<think>hm</think>Looking."}),
        _chat(assistant([{"type": "thinking", "thinking": [_text("hm")]}, _text("Oslo.")], **_EXTRAS)),
    ],
    RESPONSES: [_response(_ITEMS[1:2]), _response(_ITEMS), _response(_OTHER_ITEMS)],
    MESSAGES: [
        _message([_text("Oslo.")]),
        _message(_BLOCKS),
        _message([*_SEARCH, _text("Oslo.", citations=[_CITED])]),
    ],
    GEMINI: [
        _gemini({"text": "Oslo."}),
        _gemini(
            {"text": "hm", "thought": True},
            {"text": "Looking.", "thoughtSignature": "U0lH"},
            {"functionCall": {"id": "k", "name": "weather", "args": {"a": 1}}, "thoughtSignature": "U0lH"},
        ),
    ],
}
