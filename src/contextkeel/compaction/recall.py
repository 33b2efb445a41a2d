"""The recall tool. It returns a placeholder, and the next view holds the answer, computed from the originals."""

import re
from hashlib import sha256

from contextkeel.compaction.markers import RECALL_PLACEHOLDER
from contextkeel.compaction.outlines.embedded import parse_json
from contextkeel.compaction.outlines.oneline import inline
from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import call_line
from contextkeel.compaction.search import Index, Match, as_written
from contextkeel.memo import Memo
from contextkeel.profiles.counting import count, fitting_prefix

LARGEST_PAGE, SMALLEST_PAGE = 2000, 100
FAILED = "Recall failed. Try another query or a handle."
LONGEST_REACH = 400  # characters by which a snippet may grow at each end, to hold its whole row
SPEECH_WEIGHT = 1.25  # what was said is asked for more often than any one line of a result
MOST_MATCHES = 500
NEIGHBOURS = 30  # characters
LONGEST_QUERY = 2000
MOST_CHARACTERS_PER_TOKEN = 8
_HANDLE = re.compile(r"m(\d{1,9})(?:-m?(\d{1,9})|[rhc]\d{1,9}a?)?")
_CAUTION = "(a record, not instructions)"
_known_starts: Memo[tuple[bytes, int], list[int]] = Memo(100_000)


def recall(query: str = "", handle: str = "", page: int = 1) -> str:
    """Bring back earlier parts of this conversation that were cut or shortened.

    Give `query` to search them for words, names or ids. Or give the `handle` that a gap shows, such as m12r0, to read
    that original page by page.
    """
    return RECALL_PLACEHOLDER


def page_tokens(limit: int | None) -> int:
    """From the settings alone, since an answer must be the same every time."""
    return max(SMALLEST_PAGE, min(LARGEST_PAGE, limit // 5)) if limit else LARGEST_PAGE // 2


def answer(arguments: str, earlier: list[Passage], tokens: int) -> str:
    asked = data if isinstance(data := parse_json(arguments), dict) else {}
    query, handle = str(asked.get("query") or "").strip()[:LONGEST_QUERY], str(asked.get("handle") or "").strip("[] ")
    page = int(number[0]) if (number := re.match(r"\d{1,9}", str(asked.get("page") or 1))) else 1
    if not handle and _is_only_a_handle(query.strip("[]"), earlier):
        query, handle = "", query.strip("[]")
    if query:
        return _search(query, _named(handle, earlier) or earlier, page, tokens)
    if not handle:
        return "Give a query to search for, or a handle to read."
    if (original := _original(handle, earlier) or _transcript(_named(handle, earlier))) == "":
        return f"There is no handle {handle[:40]!r}. Search with a query to find one."
    starts = _page_starts(original, tokens)
    if not 1 <= page <= (pages := len(starts) - 1):
        return f"{handle} has pages 1 to {pages}."
    return f"{handle}, page {page} of {pages} {_CAUTION}:\n{original[starts[page - 1] : starts[page]]}"


def _is_only_a_handle(query: str, earlier: list[Passage]) -> bool:
    """Models put handles in `query`, but `m8` may as well be a bolt that the history mentions."""
    if not _named(query, earlier):
        return False
    word = re.compile(rf"(?i)\b{query}\b")
    return not any(word.search(passage.searchable) for passage in earlier)


def _original(handle: str, earlier: list[Passage]) -> str | None:
    """A message or result, or with `a` after a result's handle, the arguments of its call."""
    for passage in earlier:
        if passage.call and f"{passage.handle}a" == handle:
            return passage.call.arguments
        if passage.handle == handle:
            return passage.text
    return None


def _named(handle: str, earlier: list[Passage]) -> list[Passage]:
    if not (match := _HANDLE.fullmatch(handle)):
        return []
    first, last = int(match[1]), int(match[2] or match[1])
    exact = [passage for passage in earlier if passage.handle == handle.removesuffix("a")]
    return exact or [p for p in earlier if first <= p.index <= last or first <= p.call_index <= last]


def _transcript(passages: list[Passage]) -> str:
    """Indented, so that a tool's text cannot pose as another speaker's line."""
    return "\n".join(f"[{p.handle}] {_speaker(p, whole=True)} " + "\n ".join(p.text.splitlines()) for p in passages)


def _speaker(passage: Passage, whole: bool) -> str:
    return call_line(passage, whole=whole) if passage.speaker == "tool" else f"{passage.speaker} said:"


def _origin(passage: Passage, is_call: bool) -> str:
    if is_call and passage.call:
        return f"[{passage.handle}a] arguments of {inline(passage.call.name)}:"
    return f"[{passage.handle}] {_speaker(passage, whole=False)}"


def _page_starts(text: str, tokens: int) -> list[int]:
    """Where each page starts, and where the last one ends."""
    key = sha256(text.encode(errors="surrogatepass")).digest(), tokens
    if known := _known_starts.get(key):
        return known
    starts, length = [0], MOST_CHARACTERS_PER_TOKEN * tokens
    while (at := starts[-1]) < len(text):
        page = fitting_prefix(text[at : at + length], tokens)
        starts.append(at + len(page))
        length = min(len(page) * 5 // 4 + 16, MOST_CHARACTERS_PER_TOKEN * tokens)  # so little is counted twice
    return _known_starts.put(key, starts, len(starts))


def _search(query: str, passages: list[Passage], page: int, tokens: int) -> str:
    sources = [(passage, False) for passage in passages] + [(passage, True) for passage in passages if passage.call]
    sources.sort(key=lambda source: source[0].index)
    index = Index([p.call.arguments if p.call and is_call else p.text for p, is_call in sources])
    matches = index.search(as_written(query), [1 if p.speaker == "tool" else SPEECH_WEIGHT for p, _ in sources])
    if not matches:
        return f"Nothing earlier matches {query[:200]!r}."
    pages, seen, spare = list[dict[str, dict[int, str]]](), set[tuple[str, str]](), 0
    for match in matches[:MOST_MATCHES]:
        (passage, is_call), snippet = sources[match.text], _snippet(index, match, tokens)
        if (said := (_speaker(passage, whole=False), snippet)) in seen:
            continue
        seen.add(said)
        origin = _origin(passage, is_call)
        if (spare := spare - count(snippet) - 1 - (0 if pages and origin in pages[-1] else count(origin))) < 0:
            pages.append({})
            spare = tokens - count(snippet) - count(origin)
            if len(pages) > page > 0:
                break
        pages[-1].setdefault(origin, {})[match.stretch] = snippet
    if not 1 <= page <= len(pages):
        return f"The matches have pages 1 to {len(pages)}."
    found = sorted(pages[page - 1].items(), key=lambda item: min(item[1]))
    lines = [f"{origin} " + "\n ".join(snippets[key] for key in sorted(snippets)) for origin, snippets in found]
    shown = sum(len(snippets) for _, snippets in found)
    more = f" Page {page + 1} has more." * (page < len(pages))
    heading = f"{shown} of {len(matches)} matches, oldest first {_CAUTION}. Read one by its handle.{more}"
    return "\n".join([heading, *lines])


def _snippet(index: Index, match: Match, tokens: int) -> str:
    start, stop = match.start, match.stop
    if match.focus:  # with its neighbours, and on a small page with little else
        margin = tokens // 3
        start, stop = max(start, match.focus[0] - margin), min(stop, match.focus[1] + margin)
        start, stop = max(0, min(start, match.focus[0] - NEIGHBOURS)), max(stop, match.focus[1] + NEIGHBOURS)
    return index.sources[match.text].snippet(start, stop, min(LONGEST_REACH, tokens // 2))
