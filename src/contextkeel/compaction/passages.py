"""A history as a person would read it: who said what, and each call with its result."""

from dataclasses import dataclass
from typing import Literal

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.repair import earlier_call
from contextkeel.compaction.spans import Span
from contextkeel.formats.entry import Entry, ToolCall, ToolResult

Speaker = Literal["system", "user", "assistant", "tool"]
Origin = Literal["speaker", "client", "file"]  # a client also writes in the user's role, and pastes files


@dataclass(slots=True, eq=False)
class Passage:
    speaker: Speaker
    text: str
    step: int
    index: int  # the message that holds `text`
    handle: str
    call: ToolCall | None = None
    call_index: int = -1
    position: int = -1  # among the results of its message; -1 where the text is not such a result
    failed: bool = False
    pending: bool = False
    is_abridged: bool = False
    origin: Origin = "speaker"
    name: str = ""  # of one among several speakers in the same role
    has_media: bool = True  # false for all but one piece of a message

    @property
    def searchable(self) -> str:
        return f"{self.call.name} {self.call.arguments}\n{self.text}" if self.call else self.text


def find_passages(conversation: Conversation, spans: list[Span]) -> list[Passage]:
    passages = []
    for step, span in enumerate(spans):
        for index in range(span.start, span.stop):
            entry = conversation.entry(index)
            for number, (call, result) in enumerate(entry.hosted):
                handle = f"m{index}h{number}"
                passages.append(Passage("tool", result.text, step, index, handle, call, index, failed=result.failed))
            for position, result in enumerate(entry.results if span.strays else ()):
                if (index, position) in span.strays:
                    call_made = earlier_call(conversation, index, result.call_id)
                    passages.append(_answered(conversation, step, call_made, index, index, position))
            if entry.is_piece and passages and _is_open(passages[-1], step) and index not in conversation.pinned:
                passages[-1].text += _with_labels(entry.text, entry)
            elif entry.text or (entry.role != "tool" and entry.media):
                speaker = "user" if entry.role == "tool" else entry.role
                passages.append(
                    Passage(speaker, _with_labels(entry.text, entry), step, index, f"m{index}", name=entry.name)
                )
            for position, call in enumerate(entry.calls):
                if place := span.answers.get((index, position)):
                    passages.append(_answered(conversation, step, call, index, *place))
                else:
                    passages.append(Passage("tool", "", step, index, f"m{index}c{position}", call, index, pending=True))
    return passages


def _is_open(passage: Passage, step: int) -> bool:
    return passage.step == step and passage.speaker == "assistant"


def _answered(
    conversation: Conversation, step: int, call: ToolCall | None, call_index: int, index: int, position: int
) -> Passage:
    entry = conversation.entry(index)
    result: ToolResult = entry.results[position]
    text, handle = result.text or _with_labels("", entry), f"m{index}r{position}"
    return Passage("tool", text, step, index, handle, call, call_index, position, result.failed)


def _with_labels(text: str, entry: Entry) -> str:
    return " ".join([text, *(f"[{media.label}]" for media in entry.media)]).strip() if entry.media else text
