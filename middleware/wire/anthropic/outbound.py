"""Messages, as we speak it to a provider."""

import re

from ...messages import NO_TEXT, SYSTEM_ROLES, WRITTEN, Message
from ...support import Json, dumps, loads, word_set
from ..caching import CACHE_CONTROL
from ..decoding import Decoder
from ..formats import Outbound
from .asides import after_questions
from .call_ids import UniqueIds
from .decoder import MessagesDecoder
from .reading import is_signed_by_us
from .schema import OUR_SIGNATURE
from .writing import as_blocks, content_of, write_messages

_SHAPED_DIFFERENTLY = ("metadata", "service_tier", "tool_choice", "tools")  # Than in OpenAI's APIs.
_OUR_SIGNATURE = OUR_SIGNATURE.encode()

_result_ids = re.compile(rb'"tool_use_id":"([^"]*)').findall


class MessagesOut(Outbound):
    path = "/messages"
    messages_field = "messages"
    carries_blocks = True
    needs_version = True
    cache_marks = CACHE_CONTROL
    fields = word_set("""cache_control container context_management inference_geo max_tokens mcp_servers
        messages metadata model output_config service_tier speed stop_sequences stream system temperature
        thinking tool_choice tools top_k top_p""")

    def decoder(self) -> Decoder:
        return MessagesDecoder()

    def write(self, messages: list[Message]) -> list[Json]:
        return write_messages(messages)

    def place_system(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        in_list = [message for message in system if "role" in message.get(WRITTEN, ())]
        contents = [content_of(message) for message in system if message not in in_list]
        if len(contents) == 1:
            body = body | {"system": contents[0]}
        elif contents:
            body = body | {"system": [block for content in contents for block in as_blocks(content)]}
        return body, self.write(in_list)

    def with_system(self, body: Json, text: str) -> Json:
        if body.get("system") or body["messages"][0]["role"] in SYSTEM_ROLES:
            return body
        return {**body, "system": text}

    def with_defaults(self, body: Json, defaults: Json, chat_settings: Json) -> Json:
        shared = {name: value for name, value in defaults.items() if name not in _SHAPED_DIFFERENTLY}
        if limit := chat_settings.get("max_completion_tokens"):
            shared["max_tokens"] = limit
        if stop := chat_settings.get("stop"):
            shared["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        return shared | body

    def with_asides_placed(self, data: bytes) -> bytes:
        if b'"role":"system"' not in data:
            return data
        body = loads(data)
        return dumps(body | {"messages": after_questions(body["messages"])})

    def finished(self, data: bytes) -> bytes:
        """Replies of other providers may have thinking that we signed, or use one call id throughout."""
        ids = _result_ids(data)
        if len(set(ids)) == len(ids) and _OUR_SIGNATURE not in data:
            return data
        body = loads(data)
        with_blocks = [message for message in body["messages"] if isinstance(message.get("content"), list)]
        for message in with_blocks:
            if any(map(is_signed_by_us, message["content"])):
                others = [block for block in message["content"] if not is_signed_by_us(block)]
                message["content"] = others or NO_TEXT
        _make_ids_unique([block for message in with_blocks for block in as_blocks(message["content"])])
        return dumps(body)


def _make_ids_unique(blocks: list[Json]) -> None:
    ids = UniqueIds()
    for block in blocks:
        if block["type"] == "tool_use":
            block["id"] = ids.for_call(block["id"])
        elif block["type"] == "tool_result":
            block["tool_use_id"] = ids.for_result(block["tool_use_id"])


MESSAGES_OUT = MessagesOut()
