"""A valid file in each format that `import` reads. A tuple is JSON Lines."""

import json

from langchain_core import messages as lc

from tests.fuzz.samples import CHAT, MESSAGES, REQUESTS, RESPONSES
from tests.harness import ROOT
from tests.provider import assistant, calls, result, system, user
from tests.proxy.test_import_apps import MARCH, NEWER_REPLY, OLDER_REPLY, chatgpt, node, turns
from tests.proxy.test_import_formats import IMAGE_BLOCK, PICTURE, PNG, USE, text

_CITED = {"content_references": [{"matched_text": "\ue200cite\ue201", "alt": "Yr"}]}
_CHARTED = {"aggregate_result": {"messages": [{"image_url": "file-service://file-a"}]}}
_ASKED = [{"content_type": "audio_transcription", "text": "Weather?"}, "Here?"]
_ASKED.append({"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_a"})
_CHATGPT = chatgpt(
    node("user", {"content_type": "user_editable_context", "user_instructions": "Be brief."}),
    node(
        "user",
        {"content_type": "multimodal_text", "parts": _ASKED},
        metadata={"attachments": [{"id": "file_a", "name": "a.png"}]},
    ),
    node("assistant", {"content_type": "thoughts", "thoughts": [{"summary": "Plan", "content": "hm"}]}),
    node("assistant", {"content_type": "code", "text": "search()"}, recipient="web.run"),
    node(
        "tool", {"content_type": "tether_quote", "title": "Yr", "text": "Sun"}, "web.run", metadata=_CHARTED
    ),
    node("assistant", "Sunny. \ue200cite\ue201", metadata=_CITED),
)

_OUTCOME = {"type": "tool_result", "name": "weather", "content": [{"type": "knowledge", "title": "Yr"}]}
_CLAUDE = {
    "uuid": "c",
    "name": "Sky",
    "created_at": "2024-03-01T12:00:00Z",
    "updated_at": "2024-03-01T13:00:00Z",
    "chat_messages": [
        {"uuid": "1", "sender": "human", "text": "Weather?", "created_at": "2024-03-01T12:01:00.5+01:00"}
        | {
            "attachments": [{"file_name": "a.txt", "extracted_content": "Rain"}],
            "files": [{"file_name": "b"}],
        },
        {"uuid": "2", "parent_message_uuid": "1", "sender": "assistant"}
        | {"content": [{"type": "thinking", "thinking": "hm"}, USE, _OUTCOME, text("Sunny.")]},
    ],
}

_FILES = [{"type": "image", "url": PICTURE["image_url"]["url"]}, {"type": "file", "name": "a.pdf"}]
_TREE = {
    "q": user("Weather?") | {"parentId": None, "timestamp": MARCH, "files": _FILES},
    "a": {"role": "assistant", "parentId": "q", **OLDER_REPLY},
    "b": {"role": "assistant", "parentId": "a", **NEWER_REPLY},
}
_CHAT = {"history": {"currentId": "b", "messages": _TREE}, "params": {"system": "S"}, "timestamp": MARCH}
_OPEN_WEBUI = {"id": "c", "user_id": "ann", "title": "Sky", "updated_at": MARCH, "chat": _CHAT}

_CALL = '{"name": "weather", "arguments": {"city": "Oslo"}}'
_SHAREGPT = {"id": "c", "system": "S", "tools": "[{}]", "chosen": {"from": "gpt", "value": "Sunny."}}
_SHAREGPT["conversations"] = turns(("human", "Weather?"), ("function_call", _CALL), ("observation", "sun"))

_PREFERENCE = {"input": {"messages": [system("S"), user("Hi")]}, "preferred_output": [assistant("Yo")]}
_TUNING = {"messages": [user([text("Hi"), PICTURE]), calls("k"), result("k"), assistant("Yo", weight=1)]}
_OLLAMA = [
    user("Where?") | {"images": [PNG]},
    assistant("", thinking="hm", tool_calls=[{"function": {"name": "time", "arguments": {"a": 1}}}]),
    {"role": "tool", "tool_name": "time", "content": "noon"},
    assistant(None, function_call={"name": "time", "arguments": "{}"}),
    {"role": "function", "name": "time", "content": "noon"},
]
_LANGCHAIN = [
    lc.HumanMessage([IMAGE_BLOCK]),
    lc.AIMessage([USE], tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "k"}]),
    lc.ToolMessage("sunny", tool_call_id="k"),
]
_EXPORTS = [(ROOT / f"tests/data/format{number}/export.jsonl").read_text("utf-8") for number in (1, 2)]

FILES = [
    [_CHATGPT],
    [_CLAUDE],
    [_OPEN_WEBUI],
    (_SHAREGPT,),
    (_TUNING, _PREFERENCE),
    _OLLAMA,
    lc.messages_to_dict(_LANGCHAIN),
    *(REQUESTS[api][0] for api in (CHAT, RESPONSES, MESSAGES)),
    *(tuple(map(json.loads, export.splitlines())) for export in _EXPORTS),
]
