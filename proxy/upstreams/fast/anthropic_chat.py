"""The way from chat to Anthropic's Messages API.

Messages are written a turn at a time. What looks further is seen to once the body is whole: neighbours of
one role are joined, calls get unique ids and at least one tool, and a prefill is left to litellm to trim.
"""

import re
from functools import cache, partial

import litellm
from litellm.constants import RESPONSE_FORMAT_TOOL_NAME
from litellm.litellm_core_utils.prompt_templates.factory import anthropic_messages_pt
from litellm.llms.base_llm.base_utils import map_developer_role_to_system_role

from middleware.messages import SYSTEM_ROLES, Message, calls_of, public
from middleware.prompt import Prompt
from middleware.support import Json, dumps, loads, offload, word_set
from middleware.turn import TurnRequest
from middleware.wire import CACHE_CONTROL, CHAT_OUT, MESSAGES_OUT, Translator

from ..endpoint import Endpoint
from ..http import Call
from .anthropic_reply import AnthropicReply
from .messages import KnownMessage, Rewritten, are_only_words, encode_by_turn
from .settings import bare_model, plain_chat_settings, wants_usage
from .template import QUESTION, STAND_IN, template_for
from .way import NotKnown

_STAND_INS = [{"role": "system", "content": STAND_IN}, *QUESTION]
_STAND_IN_BLOCKS = [{"type": "text", "text": STAND_IN}]
# Any other field of a body may bear on how litellm writes the messages, or reads the reply.
_KNOWN_FIELDS = word_set("""cache_control max_tokens metadata model output_config output_format service_tier
    stop_sequences stream temperature thinking tool_choice tools top_k top_p""")
# litellm leaves these out of a reply that goes back. From others it rebuilds the calls of server tools.
_REMARKS = word_set("citations stop_details stop_reason thinking_blocks")
_CALL = b'{"type":"tool_use","id":'
_MUCH_TO_MEND = 256 << 10  # Bytes.

_initials_of_roles = re.compile(rb'\{"role":"([ua])(?:ser|ssistant)","content":\[').findall
_is_valid_id = re.compile(r"(?!.*__thought__)[\w-]*", re.ASCII).fullmatch


async def anthropic_way(endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> tuple[Call, Translator]:
    if litellm.modify_params:  # It then mends the whole prompt, and may drop settings because of it.
        raise NotKnown
    settings = plain_chat_settings(endpoint, request)
    template = await template_for(endpoint, request, _STAND_INS)
    fields = dict(template.fields)
    _take_out_stand_ins(fields)
    _check_fields(fields, settings)
    format = _format_for(bool(endpoint.params.get("drop_params") or litellm.drop_params))
    body = await encode_by_turn(format, fields, endpoint, request, prompt)
    if _CALL in body or not _looks_alternating(body):
        body = await offload(len(body) > _MUCH_TO_MEND, partial(_mended, body, fields, request.has_memory))
    reply = AnthropicReply(bare_model(endpoint.provider, endpoint.model), wants_usage(settings))
    return template.filled(body, CHAT_OUT), reply


def _take_out_stand_ins(fields: Json) -> None:
    """Raises NotKnown if litellm has moved or added to them."""
    system, messages = fields.pop("system", None), fields.pop("messages", None)
    if system != _STAND_IN_BLOCKS or messages != [{"role": "user", "content": _STAND_IN_BLOCKS}]:
        raise NotKnown


def _check_fields(fields: Json, settings: Json) -> None:
    """Raises NotKnown for an unusual field, or if litellm has renamed a tool, or added one to get JSON."""
    if not fields.keys() <= _KNOWN_FIELDS:
        raise NotKnown
    if "tools" not in fields and "tools" not in settings:
        return
    functions = [tool.get("function") for tool in settings.get("tools") or ()]
    offered = [function.get("name") for function in functions if isinstance(function, dict)]
    sent = [tool.get("name") for tool in fields.get("tools") or ()]
    if sent != offered or RESPONSE_FORMAT_TOOL_NAME in sent:
        raise NotKnown


def _mended(body: bytes, fields: Json, has_memory: bool) -> bytes:
    """A body with all that depends on more than one turn."""
    if not _looks_alternating(body):
        body = _with_neighbours_joined(body)
    if "tools" not in fields and _CALL in body:
        body = b'{"tools":%b,%b' % (_dummy_tools(), body[1:])
    return MESSAGES_OUT.finished(body) if has_memory else body


def _looks_alternating(body: bytes) -> bool:
    """Whether roles take turns and the user's is last. A call's input may look like a message too."""
    roles = b"".join(_initials_of_roles(body))
    return roles.endswith(b"u") and b"uu" not in roles and b"aa" not in roles


def _with_neighbours_joined(body: bytes) -> bytes:
    """Raises NotKnown for a prefill."""
    fields = loads(body)
    messages = _joined(fields["messages"])
    if not messages or messages[-1]["role"] != "user":
        raise NotKnown
    return dumps(fields | {"messages": messages})


def _joined(messages: list[Json]) -> list[Json]:
    joined: list[Json] = []
    for message in messages:
        if joined and joined[-1]["role"] == message["role"]:
            joined[-1]["content"] += message["content"]
        else:
            joined.append(message)
    return joined


@cache
def _dummy_tools() -> bytes:
    """Anthropic refuses calls in a request that has no tools."""
    tools, _ = litellm.AnthropicConfig().map_tools(litellm.utils.add_dummy_tool("anthropic"))
    return dumps(tools)


class _AnthropicOut(Rewritten):
    """Chat messages as Anthropic's. Only a route's `drop_params` bears on them."""

    messages_field = MESSAGES_OUT.messages_field
    cache_marks = CACHE_CONTROL
    is_translation = True

    def __init__(self, drops_params: bool) -> None:
        self._drops_params = drops_params

    def place_system(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        if not system:
            return body, []
        system = list(map(public, system))
        if are_only_words(system, *SYSTEM_ROLES):
            blocks = [{"type": "text", "text": message["content"]} for message in system]
        else:
            blocks = self.with_litellm(self._rewrite_system, system)
        return body | {"system": blocks} if blocks else body, []

    def knows(self, message: KnownMessage) -> bool:
        """litellm fetches a picture over http or one that may be a PDF, and at some hosts renames calls."""
        links = [each.url.lower() for each in message.pictures if not each.url.startswith("data:")]
        if any(link.startswith("http:") or ".pdf" in link for link in links):
            return False
        if any(value and name not in _REMARKS for name, value in message.provider_specific_fields.items()):
            return False
        return all(map(_is_valid_id, [message.tool_call_id, *(call.id for call in message.tool_calls)]))

    def write_words(self, messages: list[Message]) -> list[Json]:
        return _joined(
            [
                {"role": each["role"], "content": [{"type": "text", "text": each["content"]}]}
                for each in messages
            ]
        )

    def rewrite(self, messages: list[Message]) -> list[Json]:
        self._check_markers(messages)
        if any(message["role"] in SYSTEM_ROLES or message.get("tool_calls") == [] for message in messages):
            raise NotKnown  # The one depends on its neighbours, and the other gets the dummy tool.
        ends_with_reply = messages[-1]["role"] == "assistant"
        # A question after it keeps litellm from trimming a reply as a prefill.
        followed = [*messages, *QUESTION] if ends_with_reply else messages
        written: list[Json] = anthropic_messages_pt(followed, "", "anthropic", self._drops_params)
        if ends_with_reply:
            written.pop()
        # It drops a call whose id is taken, which is to be made unique later, and splits some others.
        uses = [block for message in written for block in message["content"] if block["type"] == "tool_use"]
        if len(uses) != sum(len(calls_of(message)) for message in messages):
            raise NotKnown
        return written

    def _rewrite_system(self, system: list[Message]) -> list[Json]:
        self._check_markers(system)
        blocks = litellm.AnthropicConfig().translate_system_message(map_developer_role_to_system_role(system))
        return list(blocks)

    def _check_markers(self, messages: list[Message]) -> None:
        """Raises NotKnown if litellm would count a prompt's cache markers, to drop any over the limit."""
        if self._drops_params and CACHE_CONTROL.sign in dumps(messages):
            raise NotKnown


_format_for = cache(_AnthropicOut)
