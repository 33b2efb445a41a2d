"""Images and files in what a tool returns, which a model cannot use as base64 text."""

import binascii
import dataclasses
import re
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from contextkeel.formats.parts import is_media

FILES_OF_RESULTS = "[These are attached to the tool results above, in order. They are not from the user.]"
# What the providers take, by how its bytes begin.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    "application/pdf": re.compile(rb"%PDF-"),
}
_BASE64 = re.compile(r"(?:data:[^,]{0,100};base64,)?([A-Za-z0-9+/]{16})")
_LONG_CHARACTERS = 2000  # shorter base64 may be a value that the model is to pass on


@dataclass(frozen=True)
class Attachment:
    """A file for the model. Return it from a tool, alone or anywhere in a list or dict."""

    data: bytes = field(repr=False)
    name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes | bytearray):
            raise TypeError(f"An Attachment takes bytes, not a {type(self.data).__name__}.")


class EncodedFile(NamedTuple):
    media_type: str
    name: str
    base64: str

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


def without_files(value: Any, found: list[EncodedFile], *, is_meant: bool = False) -> Any:
    """`value` with a label in place of each image or PDF, whether it is bytes, base64, or a content part."""
    if isinstance(value, str):
        data = _decoded(value) if is_meant or len(value) >= _LONG_CHARACTERS else None
        return _label(Attachment(data), found) if data else value
    if isinstance(value, bytes | bytearray):
        return _label(Attachment(bytes(value)), found)
    if isinstance(value, Attachment):
        return _label(value, found)
    if isinstance(value, dict):
        is_meant = is_meant or (isinstance(value.get("type"), str) and is_media(value))
        return {key: without_files(item, found, is_meant=is_meant) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_files(item, found, is_meant=is_meant) for item in value]
    before, fields = len(found), _fields_of(value)
    plain = without_files(fields, found) if fields else None
    return plain if len(found) > before else value


def _fields_of(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_unset=True, warnings=False)
    is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)} if is_instance else None


def _media_type(data: bytes) -> str | None:
    return next((name for name, signature in _SIGNATURES.items() if signature.match(data)), None)


def _decoded(text: str) -> bytes | None:
    if not (start := _BASE64.match(text)) or not _media_type(b64decode(start[1])):
        return None
    try:
        return b64decode(text[start.start(1) :].replace("\n", ""), validate=True)
    except (binascii.Error, ValueError):
        return None


def _label(file: Attachment, found: list[EncodedFile]) -> str:
    named = f" {file.name}" if file.name else ""
    if media_type := _media_type(file.data):
        # The name stays in the result's text. A file's part may stand in a user's message, where no tool may write.
        found.append(EncodedFile(media_type, f"file.{media_type.partition('/')[2]}", b64encode(file.data).decode()))
        return f"[Attached:{named} {media_type}]"
    text = file.data.decode(errors="replace")
    if (text.count("\ufffd") + text.count("\0")) * 10 > max(len(text), 100):
        return f"[A file{named} of {len(file.data)} bytes, of a kind that cannot be shown]"
    return f"{file.name}:\n{text}" if file.name else text
