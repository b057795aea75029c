"""Multipart forms. One is taken apart and written anew, so a provider reads just the fields that we did."""

from email.message import Message
from email.parser import HeaderParser
from email.utils import collapse_rfc2231_value
from typing import NamedTuple

from aiohttp import BytesPayload, FormData

from middleware.errors import ApiError
from middleware.support import Json, dumps

from .posting import BytesAsFile

MAX_PARTS = 1000

_MAX_HEAD = 4096  # Bytes in one part's headers.
_TEXT = "text/plain; charset=utf-8"


class Part(NamedTuple):
    """One value of a form's field."""

    name: str  # As it was written, such as `image[]`.
    content: bytes
    filename: str | None
    content_type: str | None


class Form(dict[str, list[Part]]):
    """A form's parts, under the name that their field would have in JSON."""


def read_form(data: bytes, content_type: str) -> Form:
    """Raises ApiError for a malformed form."""
    headers = HeaderParser().parsestr(f"content-type: {content_type}")
    boundary = _parameter(headers, "content-type", "boundary")
    if not boundary or not boundary.isascii():
        raise _malformed("its Content-Type has no boundary")
    _, *sections = (b"\r\n" + data).split(b"\r\n--" + boundary.encode(), MAX_PARTS + 1)
    if not sections or not sections.pop().startswith(b"--"):
        raise _malformed(f"it lacks its closing boundary, or has more than {MAX_PARTS:,} parts")
    form = Form()
    for part in map(_read_part, sections):
        form.setdefault(part.name.partition("[")[0], []).append(part)
    return form


def write_form(fields: Json) -> FormData:
    """A field's value is its parts from a `Form`, or any JSON value of ours."""
    form = FormData(quote_fields=False, default_to_multipart=True)
    for name, value in fields.items():
        if not _is_parts(value):
            form.add_field(name, value if isinstance(value, str) else dumps(value).decode())
            continue
        for part in value:
            if part.filename is None:  # aiohttp would take bare bytes for a file.
                form.add_field(part.name, BytesPayload(part.content, content_type=part.content_type or _TEXT))
            else:
                file = BytesAsFile(part.content)
                form.add_field(part.name, file, filename=part.filename, content_type=part.content_type)
    return form


def _is_parts(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(each, Part) for each in value)


def _read_part(section: bytes) -> Part:
    end = section.find(b"\r\n\r\n", 0, _MAX_HEAD)
    if end < 0:
        raise _malformed("a part's headers have no end")
    headers = HeaderParser().parsestr(section[:end].decode(errors="replace").lstrip())
    name = _parameter(headers, "content-disposition", "name")
    filename = _parameter(headers, "content-disposition", "filename")
    content_type = headers.get("content-type")
    if not name:
        raise _malformed("a part has no name")
    if any(character < " " or character == "\x7f" for character in f"{name}{filename}{content_type}"):
        raise _malformed("a part's headers have a control character")
    return Part(name, section[end + 4 :], filename, content_type)


def _parameter(headers: Message, header: str, parameter: str) -> str | None:
    try:
        value = headers.get_param(parameter, header=header)
        return None if value is None else collapse_rfc2231_value(value).encode().decode()
    except (ValueError, TypeError):
        raise _malformed(f"a header's `{parameter}` cannot be decoded") from None


def _malformed(problem: str) -> ApiError:
    return ApiError(400, f"The request's body is not a valid form: {problem}.", "invalid_form")
