"""What notes must pass before they go into a record."""

import re
from dataclasses import dataclass

from contextkeel.compaction.conversation import Conversation
from contextkeel.compaction.prompt import CLOCK_WORDS
from contextkeel.compaction.record.values import is_small_talk, terms_of
from contextkeel.compaction.search import as_written
from contextkeel.profiles.counting import count

# Some chat templates write the opening tag themselves.
_THINKING = re.compile(r"\A(?:.*?</think(?:ing)?>|\s*<think(?:ing)?>.*)", re.DOTALL)
_TOOL_CALL = re.compile(
    r"""<[\w:|｜]*(?:tool|function)[_▁]?call|\[TOOL_CALLS\]|\A(?:```\w*\s*)?\[?\s*\{\s*"name"\s*:.*"arguments\"""",
    re.DOTALL,
)
_DECLINES = re.compile(
    r"(?i)(?:(?:I['’]m |I am )?sorry\b.{0,10}?|as an AI.{0,30}?)?I(?: can(?:not|['’]t)| won['’]t|(?: am|['’]m) unable)"
    r" (?:to )?(?:help|assist|comply|do|provide|write|fulfil)|(?:很?抱歉|对不起).{0,6}(?:无法|不能)"
)
_ACKNOWLEDGES = re.compile(r"(?i)(?:done|noted|understood|收到|明白了?)\W*")
_LONGEST_REFUSAL = 300
_RECENT_MESSAGES = 16
_SHINGLE, _REPEATED_SHARE = 8, 0.7  # characters; of the notes
_STATEMENT = re.compile(r"(?<=\D[.!?;] )|(?<=\w\d[.!?;] )|(?<=\S\W\d[.!?;] )|(?<=[。！？；])")
# Long numbers, and words with a digit, an underscore, an @ or a file's ending. Counts, prices and "and/or" are not.
_IDENTIFIER = re.compile(r"\d{5,}$|\d+(?:-\d+){2,}$|(?=.*[A-Za-z])(?=.{4})(?:.*[\d_@]|.*\w\w\.[a-z]{1,4}$)")
_NUMBER = re.compile(r"(?<![a-z])(?:[a-z]*+\d[a-z\d]++|[a-z]++\d)")
_MEASURE = re.compile(
    r"\d{1,4}(?:[.:]\d+)*(?:st|nd|rd|th|[ap]m|-[a-z-]+|[a-z]{1,3})$|\d{1,4}-\d\d?-(?:\d\d?|\d{4})$", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Answer:
    text: str = ""
    cut_off: bool = False
    called_tool: bool = False
    failure: str | None = None  # a failure's kind
    limit: int | None = None  # the window that an overflow error stated


def fault_in(answer: Answer, instruction: str, most_tokens: int) -> str | None:
    text = without_thinking(answer.text)
    if answer.failure:
        return answer.failure
    if answer.called_tool or _TOOL_CALL.search(text):
        return "tool_call"
    if answer.cut_off:
        return "cut_off"
    if not text:
        return "empty"
    if count(text) > most_tokens:
        return "too_long"
    return "not_notes" if _is_not_notes(text, instruction) else None


def _is_not_notes(text: str, instruction: str) -> bool:
    """A bare "OK.", a refusal, or an echo of the prompt. Any of them would replace good notes."""
    declines = len(text) < _LONGEST_REFUSAL and _DECLINES.match(text)
    return bool(
        is_small_talk(text) or _ACKNOWLEDGES.fullmatch(text) or declines or instruction.splitlines()[-1] in text
    )


def replies(conversation: Conversation, stop: int) -> list[str]:
    """What the assistant said last, before message `stop`."""
    recent = range(len(conversation.stats))[:stop][-_RECENT_MESSAGES:]
    return [conversation.entry(index).text for index in recent if conversation.stats[index].role == "assistant"]


def repeats(notes: str, said: list[str]) -> bool:
    """Whether the notes are little more than one of these texts, or a part of it."""
    ours = _shingles(notes)
    return any(len(ours & _shingles(text)) > _REPEATED_SHARE * len(ours) for text in said)


def _shingles(text: str) -> set[str]:
    letters = re.sub(r"\W+", "", text.casefold())
    return {letters[at : at + _SHINGLE] for at in range(max(1, len(letters) - _SHINGLE + 1))}


def without_thinking(text: str) -> str:
    return _THINKING.sub("", text).strip().encode(errors="replace").decode()


def grounded(notes: str, history: str, prompt: str) -> tuple[str, int]:
    """`notes` without the statements that hold an identifier which the request lacks, and how many those were.

    A number or a date's word that only the prompt has goes too, since another user's prompt may differ in just that.
    """
    private = set(CLOCK_WORDS.findall(prompt)) - set(CLOCK_WORDS.findall(history))
    history, prompt = as_written(history).casefold(), as_written(prompt).casefold()
    terms, whole = set(terms_of(notes)), f"{prompt}\n{history}"
    unknown = {term for term in terms if not _is_known(term, whole)}
    numbers = {term: _NUMBER.findall(term.casefold()) for term in terms}
    unknown |= {t for t in terms if any(_stands_in(n, prompt) and not _stands_in(n, history) for n in numbers[t])}
    lines, dropped = [], 0
    for line in notes.splitlines():
        statements = _STATEMENT.split(line)
        kept = [s for s in statements if unknown.isdisjoint(terms_of(s)) and private.isdisjoint(CLOCK_WORDS.findall(s))]
        dropped += len(statements) - len(kept)
        lines.append("".join(kept).rstrip())
    return "\n".join(filter(None, lines)), dropped


def _is_known(term: str, history: str) -> bool:
    if not _IDENTIFIER.match(term) or _MEASURE.match(term) or _stands_in(term.casefold(), history):
        return True
    pieces = re.split("[/:]", term)  # such as two ids with a slash between them
    is_path = "/" in term and "." in pieces[-1]
    return len(pieces) > 1 and not is_path and all(_is_known(piece, history) for piece in pieces)


def _stands_in(term: str, history: str) -> bool:
    """An id clipped at either end is as wrong as an invented one. JSON may write a line break before it as `\\n`."""
    term = re.escape(term)
    return re.search(rf"{term}(?![a-z0-9])(?:(?<![a-z0-9]{term})|(?<=\\[nrt]{term}))", history) is not None
