"""Messages as Bedrock and Vertex serve it: the model is in the path, and Bedrock wraps each event in a binary frame."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import SplitResult, quote, unquote, urlsplit

from contextkeel.formats.anthropic.format import Anthropic
from contextkeel.formats.anthropic.stream import AnthropicParser
from contextkeel.formats.bedrock_errors import BedrockErrors
from contextkeel.formats.eventstream import EventStream, write_event
from contextkeel.formats.parts import string
from contextkeel.formats.reply import MISSHAPEN
from contextkeel.jsonio import Json, dumps, loads, without


class _OnACloud(Anthropic):
    route: ClassVar[re.Pattern[str]]  # the end of a path, with the groups `model` and `action`
    actions: ClassVar[tuple[str, str]]  # for a whole reply, and for a stream
    fields_in_path: ClassVar[tuple[str, ...]]
    plain_in_path: ClassVar[str]  # characters that the official SDK does not escape in a model's name
    lists_models = False

    def base_path(self, path: str) -> str | None:
        return path[: found.start()] if (found := self.route.search(path)) else None

    def path_under(self, base: SplitResult, primary_path: str) -> str:
        return base.path.rstrip("/") + primary_path.removeprefix(self.base_path(primary_path) or "")

    def model_in(self, url: str) -> str:
        return unquote(self._found_in(url)["model"])

    def url_for_model(self, url: str, model: str) -> str:
        return self._with_group(url, "model", quote(model, safe=self.plain_in_path))

    def request_in(self, url: str, body: Json) -> Json:
        streams = self._found_in(url)["action"] == self.actions[1]
        return {**body, "model": self.model_in(url), **({"stream": True} if streams else {})}

    def addressed(self, url: str, request: Json) -> tuple[str, bytes]:
        url = self._with_group(url, "action", self.actions[self.streams(request)])
        return url, dumps(without(request, *self.fields_in_path))

    def key_header(self, api_key: str, url: SplitResult, headers: Mapping[str, str]) -> tuple[str, str]:
        return "authorization", f"Bearer {api_key}"

    def plain_request(self, request: Json, model: str, prompt: str, output_tokens: int) -> Json:
        kept: Json = {name: request[name] for name in ("anthropic_version", "user_profile_id") if name in request}
        return {**kept, **super().plain_request(request, model, prompt, output_tokens)}

    def _found_in(self, url: str) -> re.Match[str]:
        found = self.route.search(urlsplit(url).path)
        assert found
        return found

    def _with_group(self, url: str, group: str, value: str) -> str:
        parts, (start, end) = urlsplit(url), self._found_in(url).span(group)
        return parts._replace(path=parts.path[:start] + value + parts.path[end:]).geturl()


class AnthropicOnVertex(_OnACloud):
    provider = "gcp.vertex_ai"
    route = re.compile(
        r"/publishers/anthropic/models/(?!count-tokens:)(?P<model>[^/]+)(?::|%3A)(?P<action>rawPredict|streamRawPredict)$"
    )
    actions, fields_in_path, plain_in_path = ("rawPredict", "streamRawPredict"), ("model",), "@:"

    def is_known_base(self, url: SplitResult) -> bool:
        return bool(re.search(r"aiplatform\.(\w+\.rep\.)?googleapis\.com$", url.hostname or ""))

    def path_under(self, base: SplitResult, primary_path: str) -> str:
        """The primary's project and location, unless the base URL names its own."""
        place = (
            ""
            if "/projects/" in base.path
            else "".join((self.base_path(primary_path) or "").partition("/projects/")[1:])
        )
        return super().path_under(base._replace(path=base.path.rstrip("/") + place), primary_path)


class _Chunks(EventStream):
    @staticmethod
    def data_of(frame: bytes) -> bytes:
        data = EventStream.data_of(frame)
        if data.startswith(b'{"type":"error"'):
            return data
        try:
            return b64decode(loads(data)["chunk"]["bytes"])
        except (ValueError, RecursionError, *MISSHAPEN):  # the SDK skips other events too
            return b""


def _chunk(payload: Json) -> bytes:
    return write_event("chunk", {"bytes": b64encode(dumps(payload)).decode()})


class _ChunkParser(AnthropicParser):
    framing = _Chunks

    def missing_end(self) -> bytes | None:
        return super().missing_end() and _chunk({"type": "message_stop"})


class AnthropicOnBedrock(BedrockErrors, _OnACloud):
    provider, parser = "aws.bedrock", _ChunkParser
    route = re.compile(r"/model/(?P<model>[^/]+(?:/[^/]+)?)/(?P<action>invoke|invoke-with-response-stream)$")
    actions, fields_in_path, plain_in_path = ("invoke", "invoke-with-response-stream"), ("model", "stream"), ":;"

    def speaks(self, body: bytes) -> bool:
        """Every model on Bedrock has this route, each with a body of its own kind."""
        return b'"anthropic_version"' in body and b'"messages"' in body

    def is_known_base(self, url: SplitResult) -> bool:
        return (url.hostname or "").startswith("bedrock-runtime")

    def asks_for_larger_window(self, headers: Mapping[str, str], request: Json) -> bool:
        return "context-1m" in string(request.get("anthropic_beta"))

    def frame(self, payload: Json) -> bytes:
        return _chunk(payload)
