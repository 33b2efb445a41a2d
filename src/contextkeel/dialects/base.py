"""What fitting needs of a wire format. The defaults suit formats that hold one result in one message."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import ClassVar

from contextkeel.dialects import parts
from contextkeel.dialects.entry import Call, Entry
from contextkeel.errors import InvalidRequest
from contextkeel.jsonio import Json, without

# Fields that say whose text it is and where it may go.
_DATA_HANDLING = ("user", "safety_identifier", "inference_geo", "provider")
_FOUND_BY_A_SEARCH = 5


class Dialect(ABC):
    name: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    system_field: ClassVar[str | None] = None
    output_cap_fields: ClassVar[tuple[str, ...]]
    schema_fields: ClassVar[tuple[str, ...]]
    fields_unfit_for_notes: ClassVar[tuple[str, ...]]
    text_type: ClassVar[str] = "text"
    image_tokens: ClassVar[int] = 1105
    reply_spans_messages: ClassVar[bool] = False
    may_end_on_call: ClassVar[bool] = False
    results_may_come_late: ClassVar[bool] = False

    @abstractmethod
    def read(self, message: Json) -> Entry: ...

    @abstractmethod
    def result(self, call: Call, text: str) -> Json:
        """A failed result for `call`, as `join_results` takes it. Empty where the call must stay unanswered."""

    @abstractmethod
    def with_results(self, message: Json, texts: Mapping[int, str]) -> Json:
        """A copy of `message` with new text for the results at these positions."""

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

    def schemas(self, request: Json, loaded: Collection[str] = ()) -> list[object]:
        """The response format, and the tool definitions that are likely to be in the prompt."""
        return [_in_prompt(request[name], loaded) for name in self.schema_fields if request.get(name)]

    def tools(self, request: Json) -> list[Json]:
        """Every tool that is defined, in the history too."""
        return parts.objects(request.get("tools"))

    def tool_names(self, request: Json) -> list[str]:
        tools = [*parts.objects(request.get("tools")), *parts.objects(request.get("functions"))]
        tools += [member for tool in tools for member in parts.objects(tool.get("tools"))]
        return [parts.string((tool.get("function") or tool.get("custom") or tool).get("name")) for tool in tools]

    def output_cap(self, request: Json) -> int | None:
        return next((cap for name in self.output_cap_fields if type(cap := request.get(name)) is int and cap > 0), None)

    def with_output_cap(self, request: Json, cap: int) -> Json:
        present = [name for name in self.output_cap_fields if request.get(name) is not None]
        return {**request, **dict.fromkeys(present or self.output_cap_fields[:1], cap)}

    def user_message(self, text: str, attachments: Sequence[Json] = (), cache_mark: Json | None = None) -> Json:
        if not attachments and not cache_mark:
            return {"role": "user", "content": text}
        return {"role": "user", "content": [*attachments, {"type": self.text_type, "text": text, **(cache_mark or {})}]}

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

    def thinking_budget(self, request: Json) -> int:
        """Tokens of the output cap that the request sets aside for reasoning."""
        return 0

    def notes_request(self, request: Json, history: list[Json], output_tokens: int) -> Json:
        """`request` with another history, asking for plain text: it can run no tool, and stores nothing."""
        kept = without(request, *self.fields_unfit_for_notes)
        if kept.get("tools"):
            kept["tool_choice"] = "none"
        return self.with_output_cap(self.with_history(kept, history), output_tokens)

    def plain_request(self, request: Json, model: str, prompt: str, output_tokens: int) -> Json:
        """A request for `model` that holds `prompt` alone."""
        kept = {name: request[name] for name in (*self.output_cap_fields, *_DATA_HANDLING) if name in request}
        return self.notes_request({"model": model, **kept}, [self.user_message(prompt)], output_tokens)


def _in_prompt(schema: object, loaded: Collection[str]) -> object:
    """A deferred tool costs nothing until a search finds it, so only a few more count. A namespace holds more tools."""
    if not isinstance(schema, list):
        return schema
    tools, waiting = list[Json](), list[Json]()
    for tool in parts.objects(schema):
        (waiting if tool.get("defer_loading") and parts.string(tool.get("name")) not in loaded else tools).append(tool)
    tools += waiting[:_FOUND_BY_A_SEARCH]
    return [{**tool, "tools": _in_prompt(tool["tools"], loaded)} if "tools" in tool else tool for tool in tools]
