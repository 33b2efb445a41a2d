"""A run's progress, as lines for a person."""

import shlex
import textwrap
from collections.abc import Iterator

from contextkeel.formats import unlabelled
from contextkeel.jsonio import Json, as_text
from contextkeel.runs import wire
from contextkeel.runs.progress import Progress
from contextkeel.stores import DurableStore, default_store_path

_NEWEST_MESSAGES = 20
_CHARACTERS = 400


def command_for(verb: str, store: DurableStore, tenant: str, id: str) -> str:
    words = ["contextkeel", "runs", verb, id]
    if (location := getattr(store, "path", "URL")) != default_store_path():  # a URL may hold a password
        words += ["--store", str(location)]
    return shlex.join([*words, "--tenant", tenant] if tenant else words)


def describe(progress: Progress, resolve: str, *, full: bool) -> Iterator[str]:
    yield f"Run {progress.id!r}: {progress.status}; {progress.summary()}; cuts {len(progress.cuts)}."
    for label, text in _labelled(progress, resolve, full):
        if not full and len(text) > _CHARACTERS and not label.endswith(("Answer", "awaiting approval")):
            text = f"{text[:_CHARACTERS]}… ({len(text) - _CHARACTERS} more characters)"
        # Indented, so that no text can pose as a label.
        yield f"{label}: {textwrap.indent(text, '    ').lstrip(' ')}" if label else text


def _labelled(progress: Progress, resolve: str, full: bool) -> Iterator[tuple[str, str]]:
    facts = {"Model": progress.model, "Stopped": progress.stopped, "State": progress.state and as_text(progress.state)}
    yield from ((label, str(text)) for label, text in facts.items() if text)
    yield "", ""
    hidden = 0 if full else max(0, len(progress.messages) - _NEWEST_MESSAGES - 1)
    for index, message in enumerate(progress.messages):
        if not 0 < index <= hidden:
            yield from _message(message)
        elif index == 1:
            yield "", f"({hidden} messages left out; --full shows them)"
    yield "", ""
    yield from _open_work(progress, resolve)


def _message(message: Json) -> Iterator[tuple[str, str]]:
    results = unlabelled.results_in(message)
    yield from (("failure" if result.failed else "result", result.text) for result in results)
    if words := unlabelled.read(message).text:
        yield str(unlabelled.label_of(message)), words
    yield from (
        ("call", f"{call.name}({as_text(wire.arguments_of(call))})") for call in unlabelled.calls_in(message)[1]
    )


def _open_work(progress: Progress, resolve: str) -> Iterator[tuple[str, str]]:
    for call in progress.calls:
        yield (
            f"Step {progress.step}, position {call.position}, {call.status}"
            + f", {call.approval}" * bool(call.approval),
            f"{call.name}({as_text(call.arguments)})",
        )
        details = {"  result": call.result, "  interrupted by": call.error, "  idempotency key": call.key}
        yield from ((label, text) for label, text in details.items() if text)
    yield from (("Waiting", unlabelled.read(message).text) for message in progress.waiting)
    if waiting := progress.awaiting_approval:
        yield "", f"Decide with `{resolve} --call {waiting.key}` and --approve or --deny REASON."
    if progress.unknown_call:
        yield ("", f"Unless it is running now, settle it with `{resolve}` and --result, --failed or --retry.")
    if progress.asking:
        yield ("", f"A request that lets the provider run tools has no reply. `{resolve} --retry` resends it.")
    if progress.answer is not None:
        yield "Answer", progress.answer
