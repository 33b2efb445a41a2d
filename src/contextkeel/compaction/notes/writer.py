"""Get notes for a cut. Whatever goes wrong, the cut goes ahead with the earlier notes or none."""

import logging
import sys
from dataclasses import dataclass, replace
from functools import partial

from contextkeel.compaction.cut import Cut
from contextkeel.compaction.index import CutIndex
from contextkeel.compaction.notes import checks, prompts
from contextkeel.compaction.notes.checks import Answer
from contextkeel.compaction.notes.summariser import AskModel, NotesRoom, Question, Summariser
from contextkeel.compaction.notes.transcript import Chunk, chunks
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.view import View, build_view
from contextkeel.effects import Steps, Work
from contextkeel.events import Events
from contextkeel.formats import parts
from contextkeel.jsonio import Json
from contextkeel.profiles.counting import MESSAGE_TOKENS, count
from contextkeel.settings import Settings

SMALLEST_NOTES = 40
MOST_CHUNKS = 16
UNKNOWN_WINDOW = 100_000
WINDOW_PER_BUDGET = 1.25  # as under the default budget
WINDOW_SHARE = 0.9  # of another model's window, since its tokenizer may differ from ours
SPARE_SHARE = 0.85  # of what the prefix leaves of the window, since its size is an estimate
WINDOW_PER_NOTES = 8  # a chunk's call holds the notes so far, room for new ones, and must still make headway
TAG_TOKENS = 50
_TOO_LARGE = ("context_overflow", "payload_too_large", "request_exceeds_rate", "output_budget")
# What a plain transcript can cure: it has no tools, media, signed thinking or items kept on the server.
_UNFIT_PREFIX = (*_TOO_LARGE, "invalid_history", "bad_request", "model_unavailable", "tool_call")
_NO_ROOM = Answer(failure="context_overflow")


@dataclass(frozen=True)
class Written:
    text: str = ""
    covers: int = 0  # how many messages the notes have seen
    is_behind: bool = False  # messages have been cut since


class NoteWriter:
    """One attempt at notes of at most `tokens`. `window` is the conversation's, or its budget where none is known."""

    def __init__(
        self,
        settings: Settings,
        events: Events,
        cut_index: CutIndex,
        tokens: int,
        window: int | None,
        ask: AskModel | None,
    ) -> None:
        self._settings, self._events, self._cut_index = settings, events, cut_index
        self._conversation, self._summariser = cut_index.conversation, Summariser(settings, ask)
        self._is_online = ask is not None
        self._tokens = min(tokens, settings.notes.max_tokens)
        window = window if settings.summarizer == "same" and not settings.notes.window else None
        budget = (settings.budget if window and not settings.window else None) or 0
        self._window = settings.notes.window or window or UNKNOWN_WINDOW
        self._window_is_assumed = self._window < WINDOW_PER_BUDGET * budget
        if self._window_is_assumed:
            self._window = int(self._window * WINDOW_PER_BUDGET)
        self._omitted = 0

    def write(self, previous: Cut | None, start: int) -> Steps[Written]:
        """Notes on at least the messages before `start`."""
        earlier = Written(previous.notes, previous.notes_cover) if previous and previous.notes else Written()
        unseen = [passage for passage in self._cut_index.passages if earlier.covers <= passage.index < start]
        new = [passage for passage in unseen if passage not in self._cut_index.request]
        kept = replace(earlier, is_behind=bool(new)) if count(earlier.text) <= self._tokens else Written()
        summarizer = self._settings.summarizer
        if not summarizer or not (self._is_online or callable(summarizer)) or self._tokens < SMALLEST_NOTES or not new:
            return kept
        answer, covers = _NO_ROOM, start
        if summarizer == "same":
            answer, covers = yield from self._on_cached_prefix(previous, new[0].index, start)
        if answer.failure in _UNFIT_PREFIX:
            answer, covers = (yield from self._on_transcript(earlier.text, unseen)), start
        elif previous:  # what was cut while notes failed is in that prefix only as excerpts
            self._omitted = sum(p.index < previous.start and p.text not in previous.record for p in unseen)
        text = yield from self._checked(answer)
        return Written(text, covers) if text else kept

    def _checked(self, answer: Answer) -> Steps[str]:
        text, dropped = ("", 0) if answer.failure else (yield Work(partial(self._grounded, answer.text)))
        target, usage = self._conversation.target, self._summariser.usage
        if text:
            counts = {"dropped_statements": dropped, "omitted_passages": self._omitted}
            self._events.emit("notes", target, tokens=count(text), **usage, **counts)
        else:
            self._events.emit("notes_failed", target, logging.WARNING, reason=answer.failure or "ungrounded", **usage)
        return text

    def _on_cached_prefix(self, previous: Cut | None, first_new: int, start: int) -> Steps[tuple[Answer, int]]:
        """Ask after the messages of the last request, which the provider has cached, or else after those being cut."""
        conversation = self._conversation
        if conversation.format.acts_on_server(conversation.request):
            return _NO_ROOM, start  # an approval or a paused call in the prefix would make the provider act again
        spans, least = self._cut_index.spans, previous.start if previous else 0
        last_reply = next((span.start for span in reversed(spans) if span.role == "assistant"), 0)
        # A newest step that is cut stands in the record itself, so the notes need not wait for it.
        suffices = last_reply >= start or (last_reply == spans[-1].start and first_new < last_reply)
        for stop in dict.fromkeys([max(least, last_reply if suffices else start), max(least, start)]):
            view = build_view(conversation, previous, stop, strict=True)
            if room := self._room_after(view):
                phrase = partial(self._after_prefix, view, stop)
                return (yield from self._summariser.ask(phrase, room, shows_tools=True)), stop
        return _NO_ROOM, start

    def _room_after(self, view: View) -> NotesRoom | None:
        """Shorter notes on the cached prefix beat longer ones on a transcript, which costs ten times as much."""
        given = view.tokens + MESSAGE_TOKENS + count(self._summariser.instruction(self._tokens))
        thinking = self._conversation.format.thinking_budget(self._conversation.request)
        output = int(SPARE_SHARE * (self._window - given - thinking))
        if output < max(SMALLEST_NOTES, self._tokens // 3):
            return None
        return self._room(given, min(self._tokens, output), output)

    def _after_prefix(self, view: View, stop: int, question: Question) -> Json:
        conversation, format = self._conversation, self._conversation.format
        mark = next(filter(None, map(parts.cache_mark, conversation.messages[stop:])), None)
        history = [*view.history, format.user_message(question.instruction, (), mark)]
        return format.notes_request(asked := view.with_history(history), format.history(asked), question.output_tokens)

    def _on_transcript(self, earlier: str, passages: list[Passage]) -> Steps[Answer]:
        """Ask chunk by chunk, each time with the notes so far. After a refusal, the rest is split again."""
        answer = Answer(earlier)
        while passages:
            notes_tokens = min(self._tokens, self._window // WINDOW_PER_NOTES)
            frame = count(self._summariser.instruction(notes_tokens)) + TAG_TOKENS
            usable = int(WINDOW_SHARE * self._window) - 2 * notes_tokens
            chunk_tokens = usable - frame - max(notes_tokens, count(answer.text))
            most = min(MOST_CHUNKS, self._summariser.calls_left)
            if min(notes_tokens, chunk_tokens) < SMALLEST_NOTES or not most:
                return _NO_ROOM
            packed: list[Chunk] = yield Work(partial(chunks, passages, chunk_tokens, most))
            self._omitted += len(passages) - sum(len(chunk.passages) for chunk in packed)
            while packed and self._summariser.calls_left:
                reply = yield from self._on_chunk(answer.text, (yield Work(packed[0].text)), notes_tokens)
                if reply.failure in _TOO_LARGE:
                    break
                if reply.failure == "not_notes":  # one chunk that a model declines must not wipe out the others
                    self._omitted += len(packed[0].passages)
                elif reply.failure:
                    return reply
                else:
                    answer, earlier = reply, ""
                del packed[0]
            passages = [passage for chunk in packed for passage in chunk.passages]
        return Answer(failure="not_notes") if answer.text == earlier else answer

    def _on_chunk(self, notes: str, chunk: str, notes_tokens: int) -> Steps[Answer]:
        given = count(prompts.with_transcript(self._summariser.instruction(notes_tokens), notes, chunk))
        room = self._room(given, notes_tokens, int(WINDOW_SHARE * self._window) - given)
        answer = yield from self._summariser.ask(partial(self._about_chunk, notes, chunk), room)
        if answer.failure in _TOO_LARGE:
            stated = answer.limit or self._window
            self._window = stated if stated < self._window else (given + 3 * notes_tokens) * 2 // 3
            self._window_is_assumed = False
        return answer

    def _about_chunk(self, notes: str, chunk: str, question: Question) -> str | Json:
        summarizer, conversation = self._settings.summarizer, self._conversation
        prompt = prompts.with_transcript(question.instruction, notes, chunk)
        if not isinstance(summarizer, str):
            return prompt
        model = conversation.target.model if summarizer == "same" else summarizer
        return conversation.format.plain_request(conversation.request, model, prompt, question.output_tokens)

    def _room(self, given: int, notes: int, output: int) -> NotesRoom:
        retry_output = sys.maxsize if self._window_is_assumed else output
        return NotesRoom(given=given, notes=notes, output=output, retry_output=retry_output)

    def _grounded(self, notes: str) -> tuple[str, int]:
        conversation, format = self._conversation, self._conversation.format
        prompt = [
            format.system_text(conversation.request),
            *(conversation.entry(index).text for index in range(conversation.head)),
            *map(parts.string, format.schemas(conversation.request)),
        ]
        history = "\n".join(passage.searchable for passage in self._cut_index.passages)
        return checks.grounded(notes, history, "\n".join(prompt))
