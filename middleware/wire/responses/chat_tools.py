"""A Responses request's tools as chat's, which has only functions, all in one list.

A namespace's functions take its name before theirs. A custom tool, whose input is free text, becomes a
function with one argument. Both follow litellm to the letter, so a tool loop can move between it and us.
"""

import json
from hashlib import sha256
from typing import Literal, NamedTuple

from ...support import Json, loads
from ..formats import Untranslatable
from .known import Known, known

_LONGEST_NAME = 64


class _Function(Known, tag="function"):
    name: str
    description: str = ""
    parameters: Json | None = None
    strict: bool = False
    defer_loading: Literal[False] = False


class _Format(Known):
    type: str
    syntax: str = ""
    definition: str = ""


class _Custom(Known, tag="custom"):
    name: str
    description: str = ""
    format: _Format | None = None


class _Namespace(Known, tag="namespace"):
    name: str
    tools: list[Json]
    description: str = ""


class _WebSearch(Known, tag="web_search"):
    """Chat has a setting for this, and no tool."""

    external_web_access: bool = True
    search_context_size: str | None = None


_Tool = _Function | _Custom | _Namespace | _WebSearch


class ToolName(NamedTuple):
    """A tool, as the client knows it."""

    name: str
    namespace: str | None = None
    is_custom: bool = False


class ChatTools:
    """One request's tools. Raises Untranslatable for a kind that we do not know."""

    def __init__(self, tools: list[Json]) -> None:
        self.functions: list[Json] = []
        self.search_options: Json | None = None
        self._names: dict[str, ToolName] = {}
        for tool in tools:
            self._add(known(tool, _Tool))

    def named(self, name: str) -> ToolName:
        """The tool that a model means. It may leave out a namespace, if no other tool has that name."""
        if name in self._names:
            return self._names[name]
        alike = [tool for tool in self._names.values() if tool.name == name]
        return alike[0] if len(alike) == 1 else ToolName(name)

    def _add(self, tool: _Tool) -> None:
        if isinstance(tool, _WebSearch):
            self.search_options = {"search_context_size": tool.search_context_size, "user_location": None}
        elif isinstance(tool, _Custom):
            self._add_function(ToolName(tool.name, is_custom=True), _custom_fields(tool))
        elif isinstance(tool, _Function):
            self._add_function(ToolName(tool.name), _function_fields(tool))
        else:
            for member in tool.tools:
                function: _Function = known(member, _Function)
                fields = _function_fields(function)
                fields["description"] = "\n\n".join(filter(None, [tool.description, function.description]))
                self._add_function(ToolName(function.name, tool.name), fields)

    def _add_function(self, tool: ToolName, fields: Json) -> None:
        name = chat_name(tool.name, tool.namespace)
        if name in self._names:
            raise Untranslatable(f"two tools would be named {name[:100]!r}")
        self._names[name] = tool
        self.functions.append({"type": "function", "function": {"name": name, **fields}})


def chat_name(name: str, namespace: str | None) -> str:
    if not namespace:
        return name
    if namespace == name:  # The Agents SDK's way to mark a tool that is loaded on demand.
        raise Untranslatable("a tool has the name of its namespace")
    joined = f"{namespace}__{name}"
    if len(joined) <= _LONGEST_NAME:
        return joined
    return f"{joined[:55]}_{sha256(joined.encode(errors='replace')).hexdigest()[:8]}"


def custom_arguments(text: str) -> str:
    """A custom tool's input, as the arguments of its function."""
    return json.dumps({"content": text}) if text else ""


def custom_input(arguments: str) -> str:
    """The reverse of `custom_arguments`. A model that writes anything else is taken at its word."""
    try:
        return str(loads(arguments)["content"])
    except (ValueError, RecursionError, KeyError, TypeError):
        return arguments


def _function_fields(tool: _Function) -> Json:
    parameters = tool.parameters or {}
    if "type" not in parameters:
        parameters = parameters | {"type": "object"}
    return {"description": tool.description, "parameters": parameters, "strict": tool.strict}


def _custom_fields(tool: _Custom) -> Json:
    description = tool.description
    if tool.format and tool.format.definition:
        description += f"\n\nFormat:\n```{tool.format.syntax}\n{tool.format.definition}\n```"
    content = {"type": "string", "description": f"The {tool.name} content following the specified format"}
    parameters = {"type": "object", "properties": {"content": content}, "required": ["content"]}
    return {"description": description, "parameters": parameters}
