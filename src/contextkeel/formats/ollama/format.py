"""Ollama's own chat route."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import SplitResult

from contextkeel.formats.base import Format
from contextkeel.formats.entry import Entry, ToolCall
from contextkeel.formats.files import FILES_OF_RESULTS, EncodedFile
from contextkeel.formats.ollama import messages
from contextkeel.formats.ollama.stream import OllamaParser, OllamaSplice
from contextkeel.formats.parts import objects, paragraphs, section, string
from contextkeel.formats.reply import Dropped, ModelReply, Stop, Usage, count
from contextkeel.jsonio import Json, dumps, without

_NO_THINKING = "no_thinking"
_OWN_FIELDS = ("options", "keep_alive", "think", "format")
# The server loads the model anew whenever one of these changes.
_LOADING_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "use_mlock", "num_thread", "low_vram")
_QUIRK_BY_WORDING = {_NO_THINKING: "does not support thinking"}


class Ollama(Format):
    name, provider, endpoint = "ollama", "ollama", "/api/chat"
    sdk_resource, sdk_options = "chat", ("timeout",)
    parser, splice = OllamaParser, OllamaSplice
    output_cap_fields = ()  # it is among the options
    schema_fields = ("tools", "format")
    quirk_by_wording = _QUIRK_BY_WORDING
    fields_unfit_for_notes = ("stream", "format", "logprobs", "top_logprobs")
    harmless_tools = ("",)  # the server runs none
    image_tokens = messages.IMAGE_TOKENS
    ids_are_optional = drops_input = True

    def is_known_base(self, url: SplitResult) -> bool:
        return url.path.rstrip("/").endswith(self.endpoint)

    def path_under(self, base: SplitResult, primary_path: str) -> str:
        return base.path.rstrip("/").removesuffix(self.endpoint).removesuffix("/api") + self.endpoint

    def looks_like(self, request: Json) -> bool:
        if "messages" not in request:
            return False
        telling = [m for m in objects(request["messages"]) if len(m) > 2 or type(m.get("content")) is not str]
        if any(map(messages.is_refused, telling)):
            return False
        return any(name in request for name in _OWN_FIELDS) or any(map(messages.is_only_ollamas, telling))

    def streams(self, request: Json) -> bool:
        return request.get("stream") is not False

    def output_cap(self, request: Json) -> int | None:
        return _size(request, "num_predict")

    def with_output_cap(self, request: Json, cap: int) -> Json:
        return {**request, "options": {**section(request, "options"), "num_predict": cap}}

    def window_asked(self, request: Json) -> int | None:
        return _size(request, "num_ctx")

    def without_dropping(self, request: Json) -> Json:
        """`truncate` drops old messages before the reply, and `shift` drops the prompt's start during it."""
        unset = {name: False for name in ("truncate", "shift") if request.get(name) is None}
        return request | unset if unset else request

    def loading_call(self, request: Json) -> tuple[str, Json]:
        return "/api/generate", {"model": self.model(request), "options": _loading_options(request), "stream": False}

    def confirms_loading(self, answer: object) -> bool:
        return isinstance(answer, dict) and answer.get("done_reason") == "load"

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}

    def wants_free_text(self, request: Json) -> bool:
        return not request.get("format")

    def may_answer_with_nothing(self, request: Json) -> bool:
        return bool(section(request, "options").get("stop"))

    def owns(self, message: Json) -> bool:
        return messages.has_untyped_call(message) or messages.answers_by_name(message)

    def read(self, message: Json) -> Entry:
        return messages.read(message)

    def leaves_calls_open(self, request: Json) -> bool:
        return True  # the server checks no pairing

    def user_message(self, text: str, attachments: Sequence[Json] = (), cache_mark: Json | None = None) -> Json:
        images = [attachment["image"] for attachment in attachments]
        return {"role": "user", "content": text, **({"images": images} if images else {})}

    def prefaced(self, message: Json, text: str) -> Json:
        return {**message, "content": text + string(message.get("content"))}

    def attachments(self, message: Json) -> list[Json]:
        return [{"image": image} for image in messages.images_in(message)]

    def without_media(self, message: Json, drop: Iterator[bool]) -> Json:
        kept = [image for image in messages.images_in(message) if not next(drop)]
        labels = ["[image left out]"] * (len(messages.images_in(message)) - len(kept))
        content = "\n".join(filter(None, [string(message.get("content")), *labels]))
        return {**without(message, "images"), "content": content, **({"images": kept} if kept else {})}

    def result(self, call: ToolCall, text: str, *, failed: bool) -> Json:
        id = {"tool_call_id": call.id} if call.id != call.name else {}
        return {"role": "tool", "content": text, "tool_name": call.name, **id}

    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        return {**message, "content": texts[0]}

    def new_request(self, model: str, system: str | None, history: list[Json], options: Json) -> Json:
        return super().new_request(model, system, history, options) | {"stream": False}

    def join_with_files(self, results: list[Json], files: list[list[EncodedFile]]) -> list[Json]:
        """The server takes no file but an image."""
        found = [file for each in files for file in each]
        images = [{"image": file.base64} for file in found if file.is_image]
        left_out = [
            f"[{file.media_type} left out: this model takes only images]" for file in found if not file.is_image
        ]
        return [*results, self.user_message("\n".join([FILES_OF_RESULTS, *left_out]), images)]

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        """Nothing can forbid a call, and the tools stay for the cache. A reply that makes one is not used."""
        kept = {
            **without(request, *self.fields_unfit_for_notes),
            "options": without(section(request, "options"), "stop"),
        }
        return self.with_output_cap(self.with_history(kept, history), output_tokens)

    def plain_request(self, request: Json, model: str, prompt: str, output_tokens: int) -> Json:
        kept = {"keep_alive": request["keep_alive"]} if "keep_alive" in request else {}
        plain = {"model": model, "options": _loading_options(request), "think": False, **kept}
        return self.notes_request(plain, [self.user_message(prompt)], output_tokens)

    def counting_request(self, request: Json, text: str) -> Json:
        return self.plain_request(request, self.model(request), text, 1)

    def loses_reasoning(self, request: Json, message: Json) -> bool:
        return bool(message.get("thinking") or self.read(message).doubtful_text)

    def adapted(self, request: Json, quirks: Collection[str]) -> Json:
        return without(request, "think") if _NO_THINKING in quirks else request

    def serves(self, client: object) -> bool:
        return any(kind.__module__.partition(".")[0] == "ollama" for kind in type(client).__mro__)

    def is_async(self, client: Any) -> bool:
        return inspect.iscoroutinefunction(client.chat)

    def call(self, client: Any, request: Json, **sdk_options: Any) -> Any:
        """Not by `chat`, which drops the fields that it does not know from messages and from tools' schemas."""
        return client._request(dict, "POST", self.endpoint, json=request, stream=self.streams(request), **sdk_options)

    def payload_from(self, answer: Json) -> Json:
        return answer

    def read_reply(self, body: Json) -> ModelReply:
        message, reason = messages.to_send_back(body.get("message") or {}), string(body.get("done_reason"))
        stop = Stop.UNCLEAR if not body.get("done") else Stop.CUT_OFF if reason == "length" else Stop.FINISHED
        prompt_tokens = count(body.get("prompt_eval_count"))
        return ModelReply(
            stop=Stop.FAILED if body.get("error") or "done" not in body else stop,
            is_unfinished=body.get("done") is False and "_debug_info" not in body,
            messages=[message],
            text=string(message["content"]),
            calls=messages.calls_in(message),
            has_more=bool(without(message, "role", "content", "tool_calls")),
            usage=Usage(prompt_tokens, count(body.get("eval_count"))) if prompt_tokens else None,
            model=string(body.get("model")),
            stop_reason=reason,
        )

    def is_reply(self, body: Json) -> bool:
        return "done" in body and "message" in body

    def without_calls(self, payload: Json, dropped: Dropped) -> Json:
        message = payload.get("message") or {}
        kept = [
            call for call in objects(message.get("tool_calls")) if messages.read_call(call).name not in dropped.names
        ]
        return {**payload, "message": without(message, "tool_calls") | ({"tool_calls": kept} if kept else {})}

    def opening_with(self, body: Json, text: str) -> Json:
        message = body.get("message") or {"role": "assistant"}
        return {**body, "message": {**message, "content": paragraphs(text, string(message.get("content")))}}

    def error_body(self, status: int, code: str, message: str) -> Json:
        return {"error": message}

    def frame(self, payload: Json) -> bytes:
        return dumps(payload)

    def events_of(self, body: Json) -> Iterator[Json]:
        yield body


def _loading_options(request: Json) -> Json:
    return {name: value for name, value in section(request, "options").items() if name in _LOADING_OPTIONS}


def _size(request: Json, option: str) -> int | None:
    """Zero and negative numbers stand for none."""
    value = section(request, "options").get(option)
    return int(value) if isinstance(value, int | float) and 1 <= value < 2**31 else None
