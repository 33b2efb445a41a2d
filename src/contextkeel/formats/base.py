"""A wire format: its URLs, its history, its replies and their streams. The defaults are OpenAI's ways."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import ClassVar
from urllib.parse import SplitResult, quote, unquote

from contextkeel.errors import InvalidRequest
from contextkeel.formats import parts, sse
from contextkeel.formats.entry import Entry, ToolCall
from contextkeel.formats.reply import MISSHAPEN, Dropped, ModelReply, Stop
from contextkeel.formats.stream import Framing, Splice, StreamEvent, StreamParser
from contextkeel.jsonio import Json, dumps, loads, without

FOREIGN_REASONING = "foreign_reasoning"
"""The quirk of a conversation that holds reasoning which the model cannot verify."""
VALID_ARGUMENTS = "valid_arguments"
"""The quirk of a server that parses the arguments of old calls."""

# Fields that say whose text it is and where it may go.
_DATA_HANDLING = ("user", "safety_identifier", "inference_geo", "provider")
_FOUND_BY_A_SEARCH = 5
_NOT_FROM_THE_TOOL = "[The result ends here. A message from the program that runs this conversation follows.]"
_DEPLOYMENT = re.compile(r"(?<=/deployments/)[^/?]+")


class Format(ABC):
    name: ClassVar[str]
    provider: ClassVar[str] = "openai"  # whose format it is, as OpenTelemetry names them
    endpoint: ClassVar[str]
    protocol_headers: ClassVar[tuple[str, ...]] = ()  # they hold no secret, and any server of the format needs them
    clients_add_version: ClassVar[bool] = False  # its base URLs leave out the /v1
    sdk_resource: ClassVar[str]  # where `create` is on the official client
    history_field: ClassVar[str] = "messages"
    system_field: ClassVar[str | None] = None
    output_cap_fields: ClassVar[tuple[str, ...]]
    schema_fields: ClassVar[tuple[str, ...]]
    fields_unfit_for_notes: ClassVar[tuple[str, ...]]
    fields_unfit_for_runs: ClassVar[tuple[str, ...]] = ("messages", "input", "stream")
    harmless_tools: ClassVar[tuple[str, ...]] = ()  # prefixes of the types that the client runs, or that change nothing
    client_tools: ClassVar[tuple[str, ...]] = ("function", "custom")
    quirks_of_servers: ClassVar[tuple[str, ...]] = ()  # those that a refusal states of every request
    text_type: ClassVar[str] = "text"
    image_tokens: ClassVar[int] = 1105
    reply_spans_messages: ClassVar[bool] = False
    may_end_on_call: ClassVar[bool] = False
    results_may_come_late: ClassVar[bool] = False
    flags_failed_results: ClassVar[bool] = False
    parser: ClassVar[type[StreamParser]]
    splice: ClassVar[type[Splice]]

    # Where a request goes

    def base_path(self, path: str) -> str | None:
        """`path` without the format's endpoint, or None if it is another's."""
        path = path.rstrip("/")
        return path.removesuffix(self.endpoint) if path.endswith(self.endpoint) and "/threads/" not in path else None

    def is_known_base(self, url: SplitResult) -> bool:
        """Whether a base URL is plainly one of this format's provider."""
        endings = ("/openai", "/openai/v1", "/compatible-mode/v1", self.endpoint)
        return url.hostname == "api.openai.com" or url.path.rstrip("/").endswith(endings)

    def path_under(self, base: SplitResult, primary_path: str) -> str:
        """The path for a fallback, given its base URL."""
        path = base.path.rstrip("/").removesuffix(self.endpoint)
        if _DEPLOYMENT.search(primary_path) and (path == "/openai" or (not path and _is_azure(base))):
            path = "/openai/deployments/model"
        return path + self.endpoint

    def model_in(self, url: str) -> str:
        return unquote(found[0]) if (found := _DEPLOYMENT.search(url)) else ""

    def url_for_model(self, url: str, model: str) -> str:
        return _DEPLOYMENT.sub(quote(model, safe=""), url)

    def request_in(self, url: str, body: Json) -> Json:
        """The body, with whatever the URL says of the model and of streaming."""
        return body

    def addressed(self, url: str, request: Json) -> tuple[str, bytes]:
        """The URL and the body to send: the reverse of `request_in`."""
        return url, dumps(request)

    def key_header(self, api_key: str, url: SplitResult, headers: Mapping[str, str]) -> tuple[str, str]:
        is_azure = _is_azure(url) or _DEPLOYMENT.search(url.path) or "api-key" in headers
        return ("api-key", api_key) if is_azure else ("authorization", f"Bearer {api_key}")

    def asks_for_larger_window(self, headers: Mapping[str, str]) -> bool:
        return False

    # The request's settings

    def looks_like(self, request: Json) -> bool:
        """Whether the body shows itself to be of this format, and of no other."""
        return False

    def model(self, request: Json) -> str:
        return model if isinstance(model := request.get("model"), str) else ""

    def with_model(self, request: Json, model: str) -> Json:
        return {**request, "model": model}

    def streams(self, request: Json) -> bool:
        return bool(request.get("stream"))

    def streamed(self, request: Json, *, with_usage: bool = True) -> Json:
        """One of our own requests, asking for a stream."""
        return {**request, "stream": True}

    def output_cap(self, request: Json) -> int | None:
        return next((cap for name in self.output_cap_fields if type(cap := request.get(name)) is int and cap > 0), None)

    def with_output_cap(self, request: Json, cap: int) -> Json:
        present = [name for name in self.output_cap_fields if request.get(name) is not None]
        return {**request, **dict.fromkeys(present or self.output_cap_fields[:1], cap)}

    def with_lower_cap(self, request: Json, cap: int) -> Json:
        return self.with_output_cap(request, cap)

    def thinking_budget(self, request: Json) -> int:
        """Tokens of the output cap that the request sets aside for reasoning."""
        return 0

    def schemas(self, request: Json, loaded: Collection[str] = ()) -> list[object]:
        """The response format, and the tool definitions that are likely to be in the prompt."""
        return [_in_prompt(request[name], loaded) for name in self.schema_fields if request.get(name)]

    def tools(self, request: Json) -> list[Json]:
        """Every tool that is defined, in the history too."""
        return parts.objects(request.get("tools"))

    def tool_names(self, request: Json) -> list[str]:
        tools = [*self.tools(request), *parts.objects(request.get("functions"))]
        tools += [member for tool in tools for member in parts.objects(tool.get("tools"))]
        return [parts.string((tool.get("function") or tool.get("custom") or tool).get("name")) for tool in tools]

    @abstractmethod
    def tool_schema(self, name: str, description: str, parameters: Json) -> Json: ...

    def with_tools(self, request: Json, schemas: Sequence[Json]) -> Json:
        """`request` with these from `tool_schema`, before its own."""
        return {**request, "tools": [*schemas, *(request.get("tools") or ())]}

    def is_free_to_call(self, request: Json) -> bool:
        """Whether the model may choose among tools, and one more of ours would do no harm."""
        choice = request.get("tool_choice") or "auto"
        is_free = (choice.get("type") if isinstance(choice, dict) else choice) in ("auto", "required", "any")
        is_plain = self.can_be_joined(request) and self.wants_free_text(request) and not request.get("functions")
        has_own = any(tool.get("name") or tool.get("function") or tool.get("custom") for tool in self.tools(request))
        return (
            is_free
            and is_plain
            and has_own
            and not (self.acts_on_server(request) or self.history_is_on_server(request))
        )

    def with_one_more_tool(self, request: Json, schema: Json) -> Json:
        return {**request, "tools": [*(request.get("tools") or ()), schema]}

    def acts_on_server(self, request: Json) -> bool:
        """Whether sending `request` twice could do something twice."""
        return any(not parts.tool_type(tool).startswith(self.harmless_tools) for tool in self.tools(request))

    def usage_is_comparable(self, request: Json) -> bool:
        """Whether the reported input is what was sent, with nothing added or removed on purpose."""
        kinds = set(map(parts.tool_type, parts.objects(request.get("tools"))))
        on_server = request.get("context_management") or self.history_is_on_server(request)
        return not (on_server or kinds - {"function", "custom"})

    def can_be_joined(self, request: Json) -> bool:
        return True

    def wants_free_text(self, request: Json) -> bool:
        """False where a response format would make a continuation start a new document."""
        return True

    def rechained(self, request: Json, new_id_of: Callable[[str], str | None]) -> Json:
        """`request`, going on from another stored reply if the one that it names has a new id."""
        return request

    def may_answer_with_nothing(self, request: Json) -> bool:
        """A stop sequence may come first, and a model that is forbidden the tool it wants may fall silent."""
        is_forbidden = request.get("tool_choice") in ("none", {"type": "none"})
        return is_forbidden or bool(request.get("stop") or request.get("stop_sequences"))

    # The history

    @abstractmethod
    def read(self, message: Json) -> Entry: ...

    def history(self, request: Json) -> list[Json]:
        history = request.get(self.history_field)
        if not isinstance(history, list | tuple):
            found = "it is missing" if history is None else f"it is of type {type(history).__name__}"
            raise InvalidRequest(f"a request needs a list in '{self.history_field}', but {found}")
        return list(history)

    def with_history(self, request: Json, history: list[Json]) -> Json:
        return {**request, self.history_field: history}

    def history_is_on_server(self, request: Json) -> bool:
        return False

    def leaves_calls_open(self, request: Json) -> bool:
        """Whether results may come much later than their calls, or more than once."""
        return False

    def reads_old_reasoning(self, request: Json) -> bool:
        """Whether encrypted reasoning from before the user's last message still takes room."""
        return True

    def system_text(self, request: Json) -> str:
        """The system prompt, where it stands outside the history."""
        content = request.get(self.system_field) if self.system_field else None
        return parts.read_parts(content, Entry(role="system"), 0)

    def with_system(self, request: Json, text: str) -> Json:
        history = self.history(request)
        first = next((i for i, message in enumerate(history) if self.read(message).role != "system"), len(history))
        state = [message for message in history[:first] if self.read(message).carried]
        prompt = [message for message in history[:first] if message not in state]
        if self.system_field and (request.get(self.system_field) or not prompt):
            return {**self.with_history(request, [*state, *history[first:]]), self.system_field: text}
        short = {"role": prompt[0]["role"] if prompt else "system", "content": text}
        return self.with_history(request, [*state, short, *history[first:]])

    def user_message(self, text: str, attachments: Sequence[Json] = (), cache_mark: Json | None = None) -> Json:
        if not attachments and not cache_mark:
            return {"role": "user", "content": text}
        return {"role": "user", "content": [*attachments, {"type": self.text_type, "text": text, **(cache_mark or {})}]}

    def prefaced(self, message: Json, text: str) -> Json:
        """In the same part as the user's words, since clients turn a string into a part to mark it for the cache."""
        if isinstance(content := message["content"], str):
            return {**message, "content": text + content}
        first = next(filter(parts.is_text, content := parts.parts_of(content)), None)
        return {**message, "content": [{**p, "text": text + p["text"]} if p is first else p for p in content]}

    def text_blocks(self, message: Json) -> list[str]:
        """A user's message as the blocks in which it came. A document counts with the text after it."""
        blocks, pending = list[str](), list[Json]()
        for part in filter(parts.reads_as_text, parts.parts_of(message.get("content"))):
            pending.append(part)
            if parts.is_text(part):
                blocks.append(parts.read_parts(pending, Entry(role="user"), 0))
                pending = []
        return [*blocks, parts.read_parts(pending, Entry(role="user"), 0)] if pending else blocks

    def attachments(self, message: Json) -> list[Json]:
        """The parts of a user's message, or the media of a result, that a record cannot hold as text."""
        found: list[Json] = []
        for part in parts.parts_of(message.get("content")):
            if part.get("type") == "tool_result":
                found += filter(parts.is_media, parts.parts_of(part.get("content")))
            elif not parts.is_text(part):
                found.append(part)
        return [parts.unmarked(part) for part in found if not parts.reads_as_text(part)]

    def without_media(self, message: Json, drop: Iterator[bool]) -> Json:
        return {**message, "content": parts.without_media(message.get("content"), drop, self.text_type)}

    @abstractmethod
    def result(self, call: ToolCall, text: str, *, failed: bool) -> Json:
        """A result as `join_results` takes it. Empty where the call must stay unanswered."""

    @abstractmethod
    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        """A copy of `message` with new text for the results at these positions."""

    def split_results(self, message: Json) -> tuple[list[Json], list[Json]]:
        """The results in `message`, and a message for whatever else it holds."""
        return [message], []

    def join_results(self, results: list[Json]) -> list[Json]:
        return list(filter(None, results))

    def detach(self, messages: list[Json]) -> list[Json | None]:
        """`messages` made valid after a different prefix, one for one. `None` stands for a message to leave out."""
        return list(messages)

    def still_needed(self, carried: list[Json], *, opens_history: bool) -> list[Json]:
        """What stands before a record for the state in these cut messages. A result among them comes with its call."""
        return carried

    # Requests of our own

    def new_request(self, model: str, system: str | None, history: list[Json], options: Json) -> Json:
        request = self.with_history({"model": model}, [])
        request = self.with_system(request, system) if system else request
        return {**request, self.history_field: [*request[self.history_field], *history], **options}

    def sdk_arguments(self, request: Json) -> Json:
        """The body goes in `extra_body`, which spares the SDK a slow walk over the whole history."""
        return {"model": request["model"], self.history_field: [], "extra_body": request}

    def with_more_room(self, options: Json) -> Json | None:
        """Options for `new_request` with a higher output cap, if the cap was ours to choose."""
        return None

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        """`request` with another history, asking for plain text: it can run no tool, and stores nothing."""
        kept = without(request, *self.fields_unfit_for_notes)
        if kept.get("tools") and not self.leaves_calls_to_client(request):
            kept["tool_choice"] = "none"
        elif request.get("tool_choice"):  # some servers drop the tools from the prompt under "none", and so the cache
            kept["tool_choice"] = request["tool_choice"]
        return self.with_output_cap(self.with_history(kept, history), output_tokens)

    def leaves_calls_to_client(self, request: Json) -> bool:
        """Whether the model is free to answer in text, and has no tool that the provider would run."""
        is_free = request.get("tool_choice") in (None, "auto")
        return is_free and all(parts.tool_type(tool) in self.client_tools for tool in self.tools(request))

    def with_question(self, request: Json, history: list[Json], text: str, cache_mark: Json | None) -> list[Json]:
        """`history` and a question of ours. A user's turn can drop a tool loop's reasoning, and the cache with it."""
        last = self.read(history[-1]) if history else None
        if last and last.results and not last.text:
            loop = takewhile(lambda message: self.read(message).role != "user", reversed(history))
            if any(self.loses_reasoning(request, message) for message in loop):
                return [*history[:-1], *self.asked_in_loop(history[-1], text, cache_mark)]
        return [*history, self.user_message(text, (), cache_mark)]

    def loses_reasoning(self, request: Json, message: Json) -> bool:
        """Whether `message` holds reasoning that is read only until the user speaks again."""
        return False

    def asked_in_loop(self, result: Json, text: str, cache_mark: Json | None) -> list[Json]:
        """The last message of a tool loop, followed by `text` in a form that starts no turn."""
        texts = [each.text for each in self.read(result).results]
        return [self.with_results(result, {len(texts) - 1: f"{texts[-1]}\n\n{_NOT_FROM_THE_TOOL}\n{text}"})]

    def plain_request(self, request: Json, model: str, prompt: str, output_tokens: int) -> Json:
        """A request for `model` that holds `prompt` alone."""
        kept = {name: request[name] for name in (*self.output_cap_fields, *_DATA_HANDLING) if name in request}
        return self.notes_request({"model": model, **kept}, [self.user_message(prompt)], output_tokens)

    def continued(self, request: Json, text: str, instruction: str) -> Json:
        """`request`, followed by what the model has said so far and a message from the user."""
        said = [self.assistant_message(text)] if text else []
        return self.with_history(request, [*self.history(request), *said, self.user_message(instruction)])

    def assistant_message(self, text: str) -> Json:
        return {"role": "assistant", "content": text}

    def prefilled(self, request: Json, text: str, host: str) -> Json | None:
        """`request` with `text` as the start of its answer, where `host` is known to go on from it."""
        return None

    def quirks_of_fallback(self, model: str, primary_model: str, same_origin: bool) -> frozenset[str]:
        """How a history written by another model must be adapted."""
        return frozenset()

    def quirk_named_by(self, error: str) -> str | None:
        """The adaptation that an error, in lower case, asks for."""
        return None

    def adapted(self, request: Json, quirks: Collection[str]) -> Json:
        return request

    # Replies

    def parse_reply(self, body: bytes | Json) -> ModelReply:
        try:
            return self.read_reply(loads(body) if isinstance(body, bytes) else body)
        except (ValueError, RecursionError, *MISSHAPEN):
            return ModelReply(stop=Stop.FAILED)

    @abstractmethod
    def read_reply(self, body: Json) -> ModelReply:
        """The one parser of replies. A stream's `parser` puts together a body for it."""

    @abstractmethod
    def is_reply(self, body: Json) -> bool: ...

    @abstractmethod
    def without_calls(self, payload: Json, dropped: Dropped) -> Json:
        """A reply or one of its events, without some of the calls that the client was to run."""

    @abstractmethod
    def opening_with(self, body: Json, text: str) -> Json:
        """A whole reply, with `text` before its own."""

    def error_body(self, status: int, code: str, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    # Streams

    @property
    def framing(self) -> type[Framing]:
        return self.parser.framing

    def frame(self, payload: Json) -> bytes:
        return sse.write(payload, payload.get("type"))

    def payload_of(self, event: StreamEvent) -> Json:
        """An event as a splice needs it."""
        payload: Json = self.framing.payload_of(event.raw)
        return payload

    @abstractmethod
    def events_of(self, body: Json) -> Iterator[Json]:
        """A whole reply as the events that would have streamed it, for a server that ignores the wish for a stream."""

    def moved_up(self, event: Json, blocks: int) -> Json:
        """`event` after so many blocks before it were dropped, where a client cannot cope with a gap."""
        return event

    def error_frame(self, status: int, code: str, message: str) -> bytes:
        """An event on which the official SDKs raise."""
        return self.frame(self.error_body(status, code, message))


def _is_azure(url: SplitResult) -> bool:
    return (url.hostname or "").endswith(".azure.com")


def _in_prompt(schema: object, loaded: Collection[str]) -> object:
    """A deferred tool costs nothing until a search finds it, so only a few more count. A namespace holds more tools."""
    if not isinstance(schema, list):
        return schema
    tools, waiting = list[Json](), list[Json]()
    for tool in parts.objects(schema):
        (waiting if tool.get("defer_loading") and parts.string(tool.get("name")) not in loaded else tools).append(tool)
    tools += waiting[:_FOUND_BY_A_SEARCH]
    return [{**tool, "tools": _in_prompt(tool["tools"], loaded)} if "tools" in tool else tool for tool in tools]
