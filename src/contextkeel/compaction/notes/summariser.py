"""The calls for one cut's notes: one deadline, one budget of calls, one retry."""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, replace

from contextkeel.compaction.notes import checks, prompts
from contextkeel.compaction.notes.checks import Answer
from contextkeel.effects import Await, Steps
from contextkeel.jsonio import Json
from contextkeel.profiles.counting import count
from contextkeel.settings import Settings

MOST_CALLS = 20
AT_ONCE_S = 0.1
ASKED_SHARE = 0.75  # models overshoot a length that they are asked for
MORE_OUTPUT = 4000  # on the retry: a model may have spent its output on reasoning
_BAD_REPLIES = ("cut_off", "empty", "tool_call", "too_long")
_SAYS_TOO_LARGE = re.compile(r"(?i)context(?! deadline)|too (?:long|large|big|many tokens)|过长|超过")

AskModel = Callable[[Json, float], Steps[Answer]]
"""Sends a request to the conversation's upstream, with a timeout in seconds. A failure is an `Answer` too."""


@dataclass(frozen=True, kw_only=True)
class Question:
    instruction: str
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class NotesRoom:
    given: int  # the input's tokens
    notes: int
    output: int  # the most that the window leaves
    retry_output: int  # more, where the window is only assumed


class Summariser:
    def __init__(self, settings: Settings, ask: AskModel | None, on_slow: Callable[[], None]) -> None:
        """`on_slow` is called when the user's function does not answer at once."""
        self._ask, self._on_slow = ask, on_slow
        self._function = settings.summarizer if callable(settings.summarizer) else None
        self._prompt = settings.notes.prompt
        self._deadline = time.monotonic() + settings.notes.timeout_s
        self._may_retry = True
        self.usage = {"calls": 0, "input_tokens": 0, "output_tokens": 0}

    @property
    def calls_left(self) -> int:
        return MOST_CALLS - self.usage["calls"]

    def instruction(self, tokens: int) -> str:
        return prompts.instruction(self._prompt, int(tokens * ASKED_SHARE))

    def ask(
        self, phrase: Callable[[Question], str | Json], room: NotesRoom, *, shows_tools: bool = False
    ) -> Steps[Answer]:
        """Checked notes, or a failure. `phrase` gives a prompt for the user's function, or else a request."""
        question = Question(instruction=self.instruction(room.notes), output_tokens=min(2 * room.notes, room.output))
        while True:
            answer = yield from self._call(phrase(question), room.given)
            if not (fault := checks.fault_in(answer, question.instruction, min(room.given, room.notes))):
                return Answer(checks.without_thinking(answer.text))
            if fault not in _BAD_REPLIES or not (self._may_retry and self.calls_left):
                return Answer(failure=fault, limit=answer.limit)
            self._may_retry = False
            if fault == "tool_call" and shows_tools:  # the caller's retry, without the tools, has a better chance
                return Answer(failure=fault)
            output_tokens = min(question.output_tokens + MORE_OUTPUT, room.retry_output)
            question = replace(question, output_tokens=output_tokens)
            if fault in ("too_long", "cut_off") and checks.without_thinking(answer.text):
                question = replace(question, instruction=self.instruction(room.notes // 2))

    def _call(self, asked: str | Json, given: int) -> Steps[Answer]:
        if (seconds := self._deadline - time.monotonic()) <= 0:
            return Answer(failure="timeout")
        self.usage["calls"] += 1
        if isinstance(asked, str):
            answer = yield from self._call_function(asked, seconds)
        else:
            assert self._ask
            answer = yield from self._ask(asked, seconds)
        if not answer.failure:  # a refused request is not billed
            self.usage["input_tokens"] += given
            self.usage["output_tokens"] += count(answer.text)
        return answer

    def _call_function(self, prompt: str, seconds: float) -> Steps[Answer]:
        assert self._function
        future = _on_own_thread(self._function, prompt)
        with suppress(Exception):  # the second wait gives it again
            yield Await(future, min(seconds, AT_ONCE_S))
        if not future.done():
            self._on_slow()
        try:
            text = yield Await(future, max(0, self._deadline - time.monotonic()))
        except TimeoutError:
            return Answer(failure="timeout")
        except Exception as error:
            return Answer(failure="context_overflow" if _SAYS_TOO_LARGE.search(str(error)) else type(error).__name__)
        return Answer(text) if isinstance(text, str) else Answer(failure="not_text")


def _on_own_thread(function: Callable[[str], str], prompt: str) -> Future[str]:
    """On a daemon thread, so that a summariser that never returns does not hold up the exit."""
    future: Future[str] = Future()

    def run() -> None:
        try:
            future.set_result(function(prompt))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future
