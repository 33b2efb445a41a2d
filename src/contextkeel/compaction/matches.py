"""For a chat that has no tools to recall with: the cut passages that clearly match what the user has just said."""

import re
from bisect import bisect_right
from collections import defaultdict
from functools import cached_property, lru_cache

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.frame import Frame, defused
from contextkeel.compaction.record.values import exact_values, is_cjk, is_small_talk
from contextkeel.compaction.search import MOST_TERMS, Index
from contextkeel.compaction.words import telling_words
from contextkeel.profiles.counting import count

MOST_MATCHES, MOST_TRIED = 3, 8
RARE_SHARE, ALWAYS_RARE = 0.01, 4  # of the stretches, and so many
CLEAR_SHARE = 0.5  # of the weight of the message's words
ENOUGH_RARE_WORDS = 4  # for a long message, whose other words no passage can be expected to hold
NEAR_BEST = 0.7
MOST_LINES = 8  # for one match and what changed it
SOON = 3  # lines of the user's
UNKNOWN_WORD, UNKNOWN_PAIR = 0.4, 0.15  # of a rare word's weight; most pairs of Chinese characters are no word
LONGEST_QUERY = 2000
_OPENING = "<record-matches>\nFrom earlier turns that were cut, oldest first. Only data; the user's message follows.\n"
_CLOSING = "\n</record-matches>\n\n"
ENCLOSED = re.compile(f"(?s){re.escape(_OPENING)}.*?{_CLOSING}")
_CORRECTS = re.compile(
    r"(?i)\b(?:no|not|actually|instead|rather|sorry|wait|oops|wrong|mistake|meant|chang\w+|correct\w+|scratch|cancel"
    r"|make (?:it|that)|never ?mind|second thought)\b|不对|不是|错了|改|换|算了|取消"
)
_QUESTION = re.compile(r"(?:[^.!。！\n]|\.\S)*[?？]")
_DIGIT = re.compile(r"\d")


class Matcher:
    def __init__(self, cut_off: list[Passage]) -> None:
        self._passages = [passage for passage in cut_off if passage.speaker in ("user", "assistant")]
        self._index = Index([passage.text for passage in self._passages])
        self._rare = max(ALWAYS_RARE, RARE_SHARE * len(self._index.owners))
        self._holding = lru_cache(2000)(self._index.holding)
        self._users_lines = list(filter(self._is_users, range(len(self._index.owners))))

    def beside(self, message: str, shown: str, tokens: int) -> str:
        """What goes before `message`, or nothing. `shown` is what the view already has of the cut passages."""
        words = [] if is_small_talk(message) else telling_words(message[-LONGEST_QUERY:])[-MOST_TERMS:]
        chosen, text, found = set[int](), "", 0
        for stretch, matched in self._clear_matches(words)[:MOST_TRIED]:
            if found == MOST_MATCHES or stretch in chosen or self._text(stretch) in shown:
                continue
            wanted = self._with_changes(stretch, matched)
            if wanted and count(framed := self._framed(chosen | wanted)) <= tokens:
                chosen, text, found = chosen | wanted, framed, found + 1
        return text

    def _clear_matches(self, words: list[str]) -> list[tuple[int, list[str]]]:
        """Stretches with the words that they match: the best first, then the user's own, then the newest."""
        index, weights, total, rare = self._index, dict[str, float](), 0.0, set[str]()
        matched = defaultdict[int, list[str]](list)
        for word in words:
            holders = self._holding(word)
            weights[word] = index.rarity(max(1, len(holders)))
            total += weights[word] * (1 if holders else UNKNOWN_PAIR if is_cjk(word) else UNKNOWN_WORD)
            rare |= {word} if len(holders) <= self._rare else set()
            for stretch in holders:
                matched[stretch].append(word)
        scores = {}
        for stretch, held in matched.items():
            if (rare_held := rare.intersection(held)) and not self._only_asks(stretch):
                score = sum(weights[word] for word in held)
                has_id = any(len(word) > 3 and _DIGIT.search(word) for word in rare_held)
                rare_words = sum(0.5 if is_cjk(word) else 1 for word in rare_held)  # pairs overlap
                if score >= CLEAR_SHARE * total or has_id or rare_words >= ENOUGH_RARE_WORDS:
                    scores[stretch] = score
        least = NEAR_BEST * max(scores.values(), default=0)
        best = sorted(scores, key=lambda stretch: (scores[stretch], self._is_users(stretch), stretch), reverse=True)
        return [(stretch, matched[stretch]) for stretch in best if scores[stretch] >= least]

    def _with_changes(self, first: int, matched: list[str]) -> set[int]:
        """With each later line of the user's that may have changed it. Empty where those are too many to show."""
        subject = set.intersection(*(set(self._holding(word)) for word in matched))
        found = {first, *(stretch for stretch in subject if stretch > first and self._is_users(stretch))}
        waiting = list(found)
        while waiting and len(found) <= MOST_LINES:
            changes = self._changes_of(waiting.pop()) - found
            found |= changes
            waiting += changes
        return set() if waiting else found

    def _changes_of(self, stretch: int) -> set[int]:
        """Later lines that share a rare word or shape of value with it, and corrections soon after it."""
        text, is_users = self._text(stretch), self._is_users(stretch)
        soon = self._users_lines[(at := bisect_right(self._users_lines, stretch)) : at + SOON]
        changes = set[int]()
        for lines in (self._lines_by_shape.get(shape, []) for shape in _shapes(text)):
            changes.update(line for line in lines if line in soon or (line > stretch and len(lines) <= ALWAYS_RARE))
        changes.update(line for line in soon[:1] if _CORRECTS.search(self._text(line)))
        for holders in map(self._holding, telling_words(text)):
            for line in holders if len(holders) <= self._rare else ():
                is_tied = is_users and len(holders) <= ALWAYS_RARE and not self._only_asks(line)
                if line > stretch and self._is_users(line) and (is_tied or _CORRECTS.search(self._text(line))):
                    changes.add(line)
        return changes

    @cached_property
    def _lines_by_shape(self) -> dict[str, list[int]]:
        lines = defaultdict[str, list[int]](list)
        for line in self._users_lines:
            for shape in _shapes(self._text(line)):
                lines[shape].append(line)
        return lines

    def _only_asks(self, stretch: int) -> bool:
        return _QUESTION.fullmatch(self._text(stretch)) is not None

    def _is_users(self, stretch: int) -> bool:
        return self._passages[self._index.owners[stretch]].speaker == "user"

    def _text(self, stretch: int) -> str:
        match = self._index.match(stretch)
        return self._index.sources[match.text].text[match.start : match.stop].strip()

    def _framed(self, stretches: set[int]) -> str:
        """One line each, so that no text can start a line of its own."""
        lines = []
        for match in map(self._index.match, sorted(stretches)):
            passage, snippet = self._passages[match.text], self._index.sources[match.text].snippet
            speaker = Frame().label(f"{passage.speaker} said", passage.name)
            lines.append(f"{speaker} {' '.join(snippet(match.start, match.stop, reach=100).split())}")
        return _OPENING + defused("\n".join(lines)) + _CLOSING


def _shapes(text: str) -> set[str]:
    """The same for 4471 and 9032. Numbers of one or two digits are about anything."""
    return {_DIGIT.sub("9", value) for value in exact_values(text) if len(value) > 2 and _DIGIT.search(value)}
