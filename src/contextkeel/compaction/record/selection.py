"""Choose rows by the distinct values that they add per token (lazy greedy coverage)."""

from collections.abc import Callable, Collection, Sequence
from heapq import heapify, heappop, heappush

from contextkeel.compaction.passages import Passage
from contextkeel.compaction.record.boosts import Boost, Boosts
from contextkeel.compaction.record.needs import Needs, Spot
from contextkeel.compaction.record.pages import Page
from contextkeel.compaction.record.weights import Weights

ROW_TOKENS, HEADING_TOKENS = 1.7, 2.0  # line breaks, labels and gap marks
USER_SHARE, USER_SHARE_BESIDE_NOTES = 0.35, 0.25  # of the room goes to the user's words before anything else
CHOSEN_WORDS = 0.75  # of that share, where they do not all fit; the rest of them compete with all other rows
LEAST_WORTH, SURE_SHARE = 0.02, 0.6  # past this share of the room, a token must be worth this much
NEAR_ENOUGH, MANY_ROWS = 0.75, 2000  # among many rows, taking one that is nearly the best saves most rechecks
GIVE_UP_AFTER = 100  # rows in a row that do not fit

# Negated worth per token, negated page (newer pages win ties), row, and the row's factor and own worth.
_Hope = tuple[float, int, int, float, float]


class Selection:
    """`picks` grows in order of worth, so any prefix of it is a sound record."""

    def __init__(
        self,
        passages: Sequence[Passage],
        pages: Sequence[Page],
        whole: Collection[int],
        hidden: Collection[int],
        weights: Weights,
        noted: set[str],
    ) -> None:
        """`whole` are the passages that the view shows anyway, and `noted` the terms of the notes."""
        self.picks: list[list[Spot]] = []
        self._passages, self._pages, self._weights = passages, pages, weights
        self._needs = Needs(pages, whole)
        self._open = [number for number in range(len(pages)) if number not in whole and number not in hidden]
        self._worth = [(weights.in_results if p.speaker == "tool" else weights.in_speech).__getitem__ for p in passages]
        self._boosts = Boosts(passages, pages, weights, noted)
        self._user_share = USER_SHARE_BESIDE_NOTES if noted else USER_SHARE
        weights.cover_by_notes(noted)
        for number in whole:
            weights.cover(pages[number].words.union(*weights.terms[number]), passages[number].speaker == "tool")

    def choose(self, tokens: float) -> None:
        for number in reversed(self._open):
            if self._passages[number].pending and self._cost(spots := self._needs.of((number, 0))) <= tokens / 2:
                tokens -= self._take(spots)
        tokens -= self._choose_users_words(self._user_share * tokens)
        self._greedy(self._open, tokens, self._boosts.among_all)

    def _choose_users_words(self, tokens: float) -> float:
        """All of them where they fit; else rules and wishes first, then what says the most."""
        numbers = [number for number in self._open if self._passages[number].speaker in ("user", "system")]
        spots = [(number, row) for number in reversed(numbers) for row in range(1, len(self._pages[number].rows))]
        if self._cost(spots) + HEADING_TOKENS * len(numbers) <= tokens:
            return sum(self._take(self._needs.of(spot)) for spot in spots)
        return self._greedy(numbers, CHOSEN_WORDS * tokens, self._boosts.among_users_words)

    def _greedy(self, numbers: list[int], tokens: float, boosts: Callable[[int], list[Boost]]) -> float:
        heap = [hope for number in numbers for hope in self._hopes(number, boosts(number))]
        heapify(heap)
        near_enough = NEAR_ENOUGH if len(heap) > MANY_ROWS else 1
        waiting: dict[Spot, list[_Hope]] = {}  # rows that get cheaper once a parent is shown
        spent, misses, terms = 0.0, 0, self._weights.terms
        while heap and misses < GIVE_UP_AFTER and (-heap[0][0] >= LEAST_WORTH or spent < SURE_SHARE * tokens):
            _, newness, row, factor, bonus = hope = heappop(heap)
            number, bar = -newness, -heap[0][0] * near_enough if heap else 0
            gain = factor * sum(map(self._worth[number], terms[number][row])) + bonus
            if (density := gain / (self._pages[number].tokens[row] + ROW_TOKENS)) < bar:
                heappush(heap, (-density, newness, row, factor, bonus))
                continue
            if not gain or not (spots := self._needs.unless_repeated((number, row))):
                continue
            cost = self._cost(spots)
            if len(spots) > 1:
                gain += sum([sum(map(self._worth[page], terms[page][other])) for page, other in spots[1:]])
            if spent + cost > tokens:
                misses += 1
            elif gain / cost < bar and gain / cost < -hope[0]:
                heappush(heap, (-gain / cost, newness, row, factor, bonus))
                waiting.setdefault(spots[-1 if len(spots) == 1 else 1], []).append(hope)
            else:
                spent, misses = spent + self._take(spots), 0
                for shown in spots:
                    for hope in waiting.pop(shown, ()):
                        heappush(heap, hope)
        return spent

    def _hopes(self, number: int, boosts: list[Boost]) -> list[_Hope]:
        """Each row's worth per token, were its parents shown already."""
        worth, rows = self._worth[number], zip(self._weights.terms[number], self._pages[number].tokens, strict=True)
        return [
            (-gain / (tokens + ROW_TOKENS), -number, row, factor, bonus)
            for row, ((terms, tokens), (factor, bonus)) in enumerate(zip(rows, boosts, strict=True))
            if terms and (gain := factor * sum(map(worth, terms)) + bonus)
        ]

    def _cost(self, spots: list[Spot]) -> float:
        return sum([self._pages[number].tokens[row] + (ROW_TOKENS if row else HEADING_TOKENS) for number, row in spots])

    def _take(self, spots: list[Spot]) -> float:
        self.picks.append(spots)
        self._needs.shown.update(spots)
        for number, row in spots:
            self._weights.cover(self._weights.terms[number][row], self._passages[number].speaker == "tool")
        return self._cost(spots)
