"""Originals and views for the page. Each section is listed once, and a request is runs of places in that list."""

from collections import defaultdict
from collections.abc import Iterable

from contextkeel.jsonio import Json
from contextkeel.report.exhibits import fair_length
from contextkeel.report.traced.sections import Search, Section, Sections
from contextkeel.report.turns import spread
from contextkeel.traces import TracedConversation, TracedTurn

MOST_CONVERSATIONS, MOST_TURNS = 12, 100
MOST_CHARACTERS = 6_000_000  # of text, on the whole page


def page_data(conversations: list[TracedConversation], summary: Json, why: Json | None, turn: int | None) -> Json:
    """The newest conversations; with `why`, those that hold its text."""
    stories = {story["conversation"]: story for story in (why["conversations"] if why else ())}
    both = zip(conversations, summary["conversations"], strict=True)
    chosen = [pair for pair in both if not stories or pair[0].number in stories][-MOST_CONVERSATIONS:]
    shown = []
    for conversation, figures in chosen:
        story = stories.get(conversation.number)
        exhibit, numbers = _Exhibit(), _worth_showing(figures["turns"], story, turn)
        turns = [{**figures["turns"][n - 1], **exhibit.pair(conversation.turns[n - 1])} for n in numbers]
        sections = exhibit.sections(MOST_CHARACTERS // len(chosen), Search(why["text"]) if why else None)
        shown.append(
            {**figures, "all_turns": len(conversation.turns), "turns": turns, "sections": sections, "story": story}
        )
    return {**summary, "conversations": shown, "why": why and why["text"], "turn": turn}


def _worth_showing(turns: list[Json], story: Json | None, asked: int | None) -> list[int]:
    told = [step["turn"] - back for step in (story["steps"] if story else ()) for back in (0, 1)]
    eventful = [turn["turn"] for turn in turns if turn["happened"]]
    everything = range(1, len(turns) + 1)
    wanted = [asked, len(turns), *spread(told, MOST_TURNS // 2), *spread(eventful, MOST_TURNS // 2)]
    wanted += spread(everything, MOST_TURNS if len(turns) <= MOST_TURNS else max(2, MOST_TURNS - len(wanted)))
    return sorted({number for number in wanted if number and number in everything})


class _Exhibit:
    def __init__(self) -> None:
        self._reader, self._listed = Sections(), dict[Section, int]()

    def pair(self, turn: TracedTurn) -> Json:
        original, alike = self._reader.of(turn), defaultdict(list)
        places = list(map(self._place, original))
        for section, place in zip(original, places, strict=True):
            alike[section.label, section.text].append(place)
        view = []
        for section in reversed(self._reader.of(turn, turn.view) if turn.view else []):  # of twins, the newer one stays
            same = alike[section.label, section.text]
            view.append(same.pop() if same else self._place(section._replace(message=None)))
        return {"original": _runs(places), "view": _runs(reversed(view)) if turn.view else None}

    def sections(self, characters: int, search: Search | None) -> list[list[object]]:
        most, rows = fair_length([len(section.text) for section in self._listed], characters), list[list[object]]()
        for section in self._listed:
            holds = bool(search and search.excerpt(section.text))
            text = section.text if holds else section.text[:most]
            rows.append([section.role, section.label, section.message, text, len(section.text) - len(text), holds])
        return rows

    def _place(self, section: Section) -> int:
        return self._listed.setdefault(section, len(self._listed))


def _runs(places: Iterable[int]) -> list[list[int]]:
    """Each is a first place and a count."""
    runs: list[list[int]] = []
    for place in places:
        if runs and sum(runs[-1]) == place:
            runs[-1][1] += 1
        else:
            runs.append([place, 1])
    return runs
