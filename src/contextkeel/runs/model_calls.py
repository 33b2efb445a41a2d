"""One request through an SDK's client, for a whole reply or a streamed one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from contextkeel.events import Event, overhearing
from contextkeel.formats import Format
from contextkeel.formats.reply import MISSHAPEN, ModelReply, Stop
from contextkeel.formats.stream import EventKind
from contextkeel.jsonio import Json
from contextkeel.runs.drivers import Invoke, RunSteps
from contextkeel.runs.events import TextDelta


class ModelCalls:
    def __init__(self, format: Format, client: Any, sdk_options: Json, *, is_protected: bool) -> None:
        self._format, self._is_async, self._is_protected = format, format.is_async(client), is_protected
        self._call = partial(format.call, client, **sdk_options)
        self.cuts: list[Json] = []  # journal entries that are yet to be written

    def whole(self, request: Json) -> RunSteps[ModelReply]:
        return self._format.parse_reply(self._format.payload_from((yield from self._invoke(self._call, request))))

    def streamed(self, request: Json, step: int) -> RunSteps[ModelReply]:
        stream = yield from self._invoke(self._call, self._format.streamed(request, with_usage=False))
        try:
            reply = yield from self._read(stream, step)
        except GeneratorExit:
            raise
        except BaseException:
            with suppress(Exception):  # a thread may still be reading it
                yield from self._invoke(getattr(stream, "aclose", None) or stream.close)
            raise
        return reply

    def _read(self, stream: Any, step: int) -> RunSteps[ModelReply]:
        parser, kinds = self._format.parser(), set()
        take = partial(anext, aiter(stream), None) if self._is_async else partial(next, iter(stream), None)
        while (item := (yield from self._invoke(take))) is not None:
            try:
                event = parser.read_event(self._format.payload_from(item), b"")
            except MISSHAPEN:
                continue
            kinds.add(event.kind)
            if event.text and event.kind is not EventKind.THOUGHT:
                yield TextDelta(step, event.text)
        # An SDK may hide the end marker. A protected client has seen it, or else has raised.
        has_ended = self._is_protected or EventKind.END in kinds or parser.missing_end() is not None
        is_whole = has_ended and EventKind.ERROR not in kinds
        return self._format.parse_reply(parser.body()) if is_whole else ModelReply(stop=Stop.FAILED)

    def _invoke(self, function: Callable[..., Any], *arguments: Any) -> RunSteps[Any]:
        async def on_the_loop() -> Any:
            return await function(*arguments)

        token = overhearing.set(self._note_cut)
        try:
            return (yield Invoke(on_the_loop if self._is_async else partial(function, *arguments)))
        finally:
            overhearing.reset(token)

    def _note_cut(self, event: Event) -> None:
        if event.kind == "cut":
            data = {name: value for name, value in event.data.items() if isinstance(value, str | int | float)}
            self.cuts.append({"kind": "cut", "data": data})
