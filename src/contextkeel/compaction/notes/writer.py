"""Write notes: on the prefix that the provider has cached where that can be done, and else on a transcript."""

import logging
import sys
from functools import partial

from contextkeel.compaction.cut import Cut
from contextkeel.compaction.draft import CutTarget, Draft
from contextkeel.compaction.notes import checks, prompts
from contextkeel.compaction.notes.checks import Answer
from contextkeel.compaction.notes.store import Written
from contextkeel.compaction.notes.summariser import NotesRoom, Question, Summariser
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
USUAL_NOTES, LONGEST_NOTES, NOTES_PER_BUDGET = 1500, 8000, 0.0875
MOST_CHUNKS = 16
UNKNOWN_WINDOW = 100_000
WINDOW_PER_BUDGET = 1.25  # as under the default budget
WINDOW_SHARE = 0.9  # of another model's window, since its tokenizer may differ from ours
SPARE_SHARE = 0.85  # of what the prefix leaves of the window, since its size is an estimate
WINDOW_PER_NOTES = 8  # a chunk's call holds the notes so far, room for new ones, and must still make headway
GAP_SHARE = 0.1  # of the view
TAG_TOKENS = 50
_TOO_LARGE = ("context_overflow", "payload_too_large", "request_exceeds_rate", "output_budget")
# What a plain transcript can cure: it has no tools, media, signed thinking or items kept on the server.
_UNFIT_PREFIX = (*_TOO_LARGE, "invalid_history", "bad_request", "model_unavailable", "tool_call")
_NO_ROOM = Answer(failure="context_overflow")


def longest_notes(settings: Settings, cut_target: CutTarget) -> int:
    """The longest notes, where the record has room for them."""
    return settings.notes.max_tokens or min(LONGEST_NOTES, max(USUAL_NOTES, int(NOTES_PER_BUDGET * cut_target.tokens)))


class NoteWriter:
    """One attempt at notes."""

    def __init__(
        self, settings: Settings, events: Events, draft: Draft, cut_target: CutTarget, summariser: Summariser
    ) -> None:
        self._settings, self._events, self._cut_index = settings, events, draft.cut_index
        self._conversation, self._summariser = draft.cut_index.conversation, summariser
        self._tokens, window = min(draft.notes_tokens, longest_notes(settings, cut_target)), cut_target.window
        window = window if settings.summarizer == "same" and not settings.notes.window else None
        budget = (settings.budget if window and not settings.window else None) or 0
        self._window = settings.notes.window or window or UNKNOWN_WINDOW
        asked = self._conversation.format.window_asked(self._conversation.request)
        if asked and not callable(settings.summarizer):  # our calls ask for the same window, so it is certain
            self._window, budget = min(self._window, asked), 0
        self._window_is_assumed = self._window < WINDOW_PER_BUDGET * budget
        if self._window_is_assumed:
            self._window = int(self._window * WINDOW_PER_BUDGET)
        self._omitted = 0

    def write(self, previous: Cut | None, earlier: Written, stops: list[int]) -> Steps[tuple[str, int]]:
        """Notes or none, and how many messages they have seen: the first of `stops` for which there is room."""
        unseen = [passage for passage in self._cut_index.passages if earlier.covers <= passage.index < stops[-1]]
        if self._tokens < SMALLEST_NOTES or all(passage in self._cut_index.request for passage in unseen):
            return "", 0
        answer, covers = _NO_ROOM, 0
        if self._settings.summarizer == "same":
            answer, covers = yield from self._on_cached_prefix(previous, earlier, unseen, stops)
        if answer.failure in _UNFIT_PREFIX:
            self._omitted = 0
            answer, covers = (yield from self._on_transcript(earlier.text, unseen)), stops[-1]
        if not answer.failure and checks.repeats(answer.text, checks.replies(self._conversation, covers)):
            answer = Answer(failure="not_notes")
        return (yield from self._checked(answer)), covers

    def _checked(self, answer: Answer) -> Steps[str]:
        text, dropped = ("", 0) if answer.failure else (yield Work(partial(self._grounded, answer.text)))
        target, usage = self._conversation.target, self._summariser.usage
        if text:
            counts = {"dropped_statements": dropped, "omitted_passages": self._omitted}
            self._events.emit("notes", target, tokens=count(text), **usage, **counts)
        else:
            self._events.emit("notes_failed", target, logging.WARNING, reason=answer.failure or "ungrounded", **usage)
        return text

    def _on_cached_prefix(
        self, previous: Cut | None, earlier: Written, unseen: list[Passage], stops: list[int]
    ) -> Steps[tuple[Answer, int]]:
        """The question brings what the record lacks: notes that came too late for it, and what no notes have seen."""
        conversation = self._conversation
        if conversation.format.acts_on_server(conversation.request):
            return _NO_ROOM, 0  # an approval or a paused call in the prefix would make the provider act again
        late_notes = earlier.text if earlier.covers > (previous.notes_cover if previous else 0) else ""
        missed = [p for p in unseen if previous and p.index < previous.start and p.text not in previous.record]
        for stop in stops:
            view = build_view(conversation, previous, stop, strict=True)
            gap: str = yield Work(partial(self._gap, view, missed))
            if room := self._room_after(view, count(late_notes + gap)):
                phrase = partial(self._after_prefix, view, stop, late_notes, gap)
                return (yield from self._summariser.ask(phrase, room, shows_tools=True)), stop
        return _NO_ROOM, 0

    def _gap(self, view: View, missed: list[Passage]) -> str:
        """It is read at the full price, so the largest passages are shortened."""
        tokens = int(min(GAP_SHARE * view.tokens, (self._window - view.tokens) / 3))
        packed = chunks(missed, tokens, 1) if missed and tokens >= SMALLEST_NOTES else []
        self._omitted = len(missed) - sum(len(chunk.passages) for chunk in packed)
        return "".join(chunk.text() for chunk in packed)

    def _room_after(self, view: View, more_tokens: int) -> NotesRoom | None:
        """Shorter notes on the cached prefix beat longer ones on a transcript, which costs ten times as much."""
        given = view.tokens + MESSAGE_TOKENS + more_tokens + count(self._summariser.instruction(self._tokens))
        thinking = self._conversation.format.thinking_budget(self._conversation.request)
        output = int(SPARE_SHARE * (self._window - given - thinking))
        if output < max(SMALLEST_NOTES, self._tokens // 3):
            return None
        return self._room(given, min(self._tokens, output), output)

    def _after_prefix(self, view: View, stop: int, late_notes: str, gap: str, question: Question) -> Json:
        conversation, format = self._conversation, self._conversation.format
        mark = next(filter(None, map(format.cache_mark, conversation.messages[stop:])), None)
        text = prompts.with_transcript(question.instruction, late_notes, gap, "turns-at-the-end-of-the-record")
        history = format.with_question(conversation.request, view.history, text, mark)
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
