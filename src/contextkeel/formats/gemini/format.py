"""Google's generateContent, on the Gemini API and on Vertex.

A request here has two fields more than its body: `model` and `stream`, which come from the URL and go back into it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import SplitResult

from contextkeel.formats import sse
from contextkeel.formats.base import Format
from contextkeel.formats.entry import Entry, ToolCall
from contextkeel.formats.files import EncodedFile
from contextkeel.formats.gemini import contents, replies, sdk, stream, tools, urls
from contextkeel.formats.gemini import quirks as known_quirks
from contextkeel.formats.gemini.contents import is_spoken, parts_in, result_in
from contextkeel.formats.gemini.fields import drop, get, listed, only, put, section
from contextkeel.formats.reply import Dropped, ModelReply, count
from contextkeel.jsonio import Json, dumps, loads, without

_CONFIG, _CAP = "generationConfig", "maxOutputTokens"
_SCHEMAS = ("responseSchema", "responseJsonSchema", "responseFormat")
_CONFIG_UNFIT_FOR_NOTES = (
    *(*_SCHEMAS, "responseMimeType", "responseModalities", "speechConfig", "imageConfig"),
    *("stopSequences", "candidateCount", "responseLogprobs", "logprobs"),
)
_DATA_HANDLING = ("labels", "safetySettings", "modelArmorConfig", "store")


class Gemini(Format):
    name, provider, endpoint = "gemini", "gcp.gen_ai", ":generateContent"
    parser, splice = stream.GeminiParser, stream.GeminiSplice
    clients_add_version = True
    protocol_headers = ("x-goog-api-client",)
    history_field, system_field = "contents", "systemInstruction"
    output_cap_fields = (_CAP,)
    quirk_by_wording = known_quirks.BY_WORDING
    fields_unfit_for_notes = ("stream", "continuationToken")
    fields_unfit_for_runs = ("contents", "stream")
    harmless_tools = (
        *("googlesearch", "googlemaps", "enterprisewebsearch", "parallelaisearch", "exaaisearch", "urlcontext"),
        *("filesearch", "retrieval", "codeexecution", "computeruse"),  # each run of code starts in a new sandbox
    )
    sdk_options = ("http_options",)
    image_tokens = contents.IMAGE_TOKENS
    reply_spans_messages = may_end_on_call = flags_failed_results = ids_are_optional = True

    # Where a request goes

    def base_path(self, path: str) -> str | None:
        return urls.base_path(path)

    def is_known_base(self, url: SplitResult) -> bool:
        """Vertex serves other formats on the same hosts."""
        return url.hostname == "generativelanguage.googleapis.com" and "/openai" not in url.path

    def path_under(self, base: SplitResult, primary_path: str) -> str:
        return urls.path_under(base, primary_path)

    def model_in(self, url: str) -> str:
        return urls.model_in(url)

    def url_for_model(self, url: str, model: str) -> str:
        return urls.with_model(url, model)

    def request_in(self, url: str, body: Json) -> Json:
        return {**body, "model": urls.model_in(url), "stream": urls.asks_for_events(url)}

    def addressed(self, url: str, request: Json) -> tuple[str, bytes]:
        return urls.with_events(url, self.streams(request)), dumps(without(request, "model", "stream"))

    def key_header(self, api_key: str, url: SplitResult, headers: Mapping[str, str]) -> tuple[str, str]:
        is_access_token = api_key.startswith("ya29.")
        return ("authorization", f"Bearer {api_key}") if is_access_token else ("x-goog-api-key", api_key)

    # The request's settings

    def looks_like(self, request: Json) -> bool:
        return "contents" in request and "messages" not in request

    def model(self, request: Json) -> str:
        return super().model(request).removeprefix("models/")

    def output_cap(self, request: Json) -> int | None:
        return count(get(section(request, _CONFIG), _CAP)) or None

    def with_output_cap(self, request: Json, cap: int) -> Json:
        return put(request, _CONFIG, put(section(request, _CONFIG), _CAP, cap))

    def thinking_budget(self, request: Json) -> int:
        return count(get(section(section(request, _CONFIG), "thinkingConfig"), "thinkingBudget"))

    def schemas(self, request: Json, loaded: Collection[str] = ()) -> list[object]:
        return list(filter(None, [request.get("tools"), *only(section(request, _CONFIG), *_SCHEMAS).values()]))

    def tools(self, request: Json) -> list[Json]:
        return tools.functions(request)

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "parametersJsonSchema": parameters}

    def with_tools(self, request: Json, schemas: Sequence[Json]) -> Json:
        return tools.with_functions(request, before=schemas)

    def with_one_more_tool(self, request: Json, schema: Json) -> Json:
        return tools.with_functions(request, after=[schema])

    def is_free_to_call(self, request: Json) -> bool:
        calling = tools.calling(request)
        is_limited = get(calling, "allowedFunctionNames") or get(calling, "streamFunctionCallArguments")
        is_free = tools.mode(request) != "NONE" and not is_limited and bool(self.tools(request))
        is_plain = self.can_be_joined(request) and self._asks_for_plain_text(request)
        return is_free and is_plain and not (self.acts_on_server(request) or get(request, "cachedContent"))

    def acts_on_server(self, request: Json) -> bool:
        return not all(kind.startswith(self.harmless_tools) for kind in tools.hosted(request))

    def usage_is_comparable(self, request: Json) -> bool:
        return not (tools.hosted(request) or only(request, "cachedContent", "continuationToken"))

    def can_be_joined(self, request: Json) -> bool:
        return get(section(request, _CONFIG), "candidateCount") in (None, 0, 1)

    def wants_free_text(self, request: Json) -> bool:
        """A token that goes on with a reply is good for its own request alone."""
        return self._asks_for_plain_text(request) and not get(request, "continuationToken")

    def _asks_for_plain_text(self, request: Json) -> bool:
        config = section(request, _CONFIG)
        return get(config, "responseMimeType") in (None, "", "text/plain") and not only(config, *_SCHEMAS)

    def may_answer_with_nothing(self, request: Json) -> bool:
        may_stop = get(section(request, _CONFIG), "stopSequences") or get(request, "continuationToken")
        return tools.mode(request) == "NONE" or bool(may_stop)

    # The history

    def owns(self, message: Json) -> bool:
        return "parts" in message and "content" not in message

    def read(self, message: Json) -> Entry:
        return contents.read(message)

    def history(self, request: Json) -> list[Json]:
        return [one] if isinstance(one := request.get("contents"), dict) else super().history(request)

    def history_is_on_server(self, request: Json) -> bool:
        """What follows a cached beginning can be cut, unless it opens with the results of the cache's last calls."""
        if not get(request, "cachedContent"):
            return False
        return any(result_in(part) for first in listed(request, "contents")[:1] for part in parts_in(first))

    def reads_old_reasoning(self, request: Json) -> bool:
        return False

    def system_text(self, request: Json) -> str:
        if isinstance(system := get(request, "systemInstruction"), str):
            return system
        return "\n".join(self.text_blocks(section(request, "systemInstruction")))

    def with_system(self, request: Json, text: str) -> Json:
        """A cache holds its own, and may not be given another."""
        return (
            request if get(request, "cachedContent") else put(request, "systemInstruction", {"parts": [{"text": text}]})
        )

    def unmarked(self, message: Json) -> Json:
        """Clients drop or replace the signatures of earlier turns, which Gemini no longer reads."""
        if not any(get(part, "thoughtSignature") for part in parts_in(message)):
            return message
        return {**message, "parts": [drop(part, "thoughtSignature") for part in parts_in(message)]}

    def user_message(self, text: str, attachments: Sequence[Json] = (), cache_mark: Json | None = None) -> Json:
        return {"role": "user", "parts": [*attachments, {"text": text}]}

    def assistant_message(self, text: str) -> Json:
        return {"role": "model", "parts": [{"text": text}]}

    def prefaced(self, message: Json, text: str) -> Json:
        first = next(filter(is_spoken, parts := parts_in(message)), None)
        return {
            **message,
            "parts": [{**part, "text": text + part["text"]} if part is first else part for part in parts],
        }

    def text_blocks(self, message: Json) -> list[str]:
        return [part["text"] for part in parts_in(message) if is_spoken(part)]

    def attachments(self, message: Json) -> list[Json]:
        return contents.attachments(message)

    def without_media(self, message: Json, drop: Iterator[bool]) -> Json:
        return contents.without_media(message, drop)

    def result(self, call: ToolCall, text: str, *, failed: bool) -> Json:
        return contents.result_part(call, text, failed)

    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        return contents.with_results(message, texts)

    def split_results(self, message: Json) -> tuple[list[Json], list[Json]]:
        rest = [part for part in parts_in(message) if not result_in(part)]
        return list(filter(result_in, parts_in(message))), [{"role": "user", "parts": rest}] if rest else []

    def join_results(self, results: list[Json]) -> list[Json]:
        return [{"role": "user", "parts": results}] if results else []

    # Requests of our own

    def new_request(self, model: str, system: str | None, history: list[Json], options: Json) -> Json:
        """A run keeps the user's words in a form that the other formats share."""
        writers = {"user": self.user_message, "assistant": self.assistant_message}
        history = [
            writers[each["role"]](each["content"])
            if isinstance(each.get("content"), str) and each["role"] in writers
            else each
            for each in history
        ]
        request = {"model": model, "contents": history, **sdk.as_body(options)}
        return self.with_system(request, system) if system else request

    def file_part(self, file: EncodedFile) -> Json:
        return {"inlineData": {"mimeType": file.media_type, "data": file.base64}}

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        notes = drop(request, *self.fields_unfit_for_notes)
        notes = put(notes, _CONFIG, drop(section(notes, _CONFIG), *_CONFIG_UNFIT_FOR_NOTES))
        notes = notes if self.leaves_calls_to_client(request) else tools.out_of_use(notes)
        return self.with_output_cap(self.with_history(notes, history), output_tokens + self.thinking_budget(request))

    def leaves_calls_to_client(self, request: Json) -> bool:
        return tools.mode(request) != "ANY" and not tools.hosted(request)

    def loses_reasoning(self, request: Json, message: Json) -> bool:
        return any(
            get(part, "thoughtSignature") not in (None, known_quirks.STAND_IN_SIGNATURE) for part in parts_in(message)
        )

    def plain_request(self, request: Json, model: str, prompt: str, output_tokens: int) -> Json:
        kept = {"model": model, **only(request, *_DATA_HANDLING)}
        return self.notes_request(kept, [self.user_message(prompt)], output_tokens)

    def quirks_of_fallback(self, model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
        return known_quirks.quirks_of_fallback(model, same_origin)

    def adapted(self, request: Json, quirks: Collection[str]) -> Json:
        return self.with_history(request, known_quirks.adapted(self.history(request), quirks))

    def serves(self, client: object) -> bool:
        return hasattr(client, "_api_client") and hasattr(client, "chats")

    def is_async(self, client: Any) -> bool:
        return not hasattr(client, "aio")

    def call(self, client: Any, request: Json, **sdk_options: Any) -> Any:
        return sdk.call(client, request, is_async=self.is_async(client), **sdk_options)

    def payload_from(self, answer: Any) -> Json:
        payload: Json = loads(answer.body)
        return payload

    def status_of(self, error: Exception) -> int | None:
        return count(getattr(error, "code", None)) or None

    # Replies and streams

    def read_reply(self, body: Json) -> ModelReply:
        return replies.read_reply(replies.as_one(body))

    def is_reply(self, body: Json) -> bool:
        return "candidates" in body or "promptFeedback" in body

    def without_calls(self, payload: Any, dropped: Dropped) -> Any:
        if isinstance(payload, list):
            return [replies.without_calls(chunk, dropped) for chunk in payload]
        return replies.without_calls(payload, dropped)

    def opening_with(self, body: Any, text: str) -> Any:
        opened = replies.opening_with(replies.as_one(body), text)
        return [opened] if isinstance(body, list) else opened

    def error_body(self, status: int, code: str, message: str) -> Json:
        return replies.error_body(status, message)

    def frame(self, payload: Json) -> bytes:
        return sse.write(payload)

    def events_of(self, body: Json) -> Iterator[Json]:
        return replies.events_of(replies.as_one(body))

    def error_frame(self, status: int, code: str, message: str) -> bytes:
        return stream.error_frame(self.error_body(status, code, message))
