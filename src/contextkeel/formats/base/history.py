"""Reading and writing the messages of a history."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from contextkeel.errors import InvalidRequest
from contextkeel.formats import parts
from contextkeel.formats.base.options import Options
from contextkeel.formats.entry import Entry, ToolCall
from contextkeel.jsonio import Json


class History(Options):
    history_field: ClassVar[str] = "messages"
    system_field: ClassVar[str | None] = None
    text_type: ClassVar[str] = "text"
    image_tokens: ClassVar[int] = 1105
    reply_spans_messages: ClassVar[bool] = False
    may_end_on_call: ClassVar[bool] = False
    results_may_come_late: ClassVar[bool] = False
    ids_are_optional: ClassVar[bool] = False  # a call without one has its name in place, and results pair by order
    flags_failed_results: ClassVar[bool] = False

    def owns(self, message: Json) -> bool:
        """Whether a message is plainly of this format, though another might read it as empty."""
        return False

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

    def with_view(self, request: Json, history: list[Json]) -> Json:
        """Like `with_history`, for one that we have put together and that must be made fit to send."""
        return self.with_history(request, history)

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

    def record_message(self, request: Json, message: Json, replaced: Sequence[Json]) -> Json:
        """The user's message that holds a record, under any protection that the messages in it had."""
        return message

    def cache_mark(self, message: Json) -> Json | None:
        """The first in `message`, as `user_message` takes it."""
        return parts.cache_mark(message)

    def unmarked(self, message: Json) -> Json:
        """`message` without the marks that clients move from turn to turn."""
        plain: Json = parts.unmarked(message)
        return plain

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
