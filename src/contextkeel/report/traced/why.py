"""Follows a text through a conversation: where it stood in each view, and what moved it."""

from bisect import bisect_left
from functools import cache
from itertools import pairwise

from contextkeel.jsonio import Json
from contextkeel.report.traced.sections import Place, Search, Section, Sections
from contextkeel.traces import TracedConversation, TracedTurn

PLACES: dict[Place, str] = {
    "prompt": "in the prompt",
    "messages": "word for word",
    "notes": "in the notes",
    "record": "in the record",
    "recall": "brought back by recall",
}
NEVER_CAME = (
    "It never came: no message, prompt or tool definition in this trace holds it. "
    "Capitals count, and a reply is there only once the client has sent it back."
)
_CAUSES = {
    "room_for_recall": "too little room was left for the model to recall ({})",
    "provider_limit": "the view was over the provider's limit on bytes, images or messages",
    "max_rounds": "the view had more rounds than max_rounds",
    "late_notes": "the notes for the last cut had arrived",
    "refused": "the provider refused the view as it was",
}


def explain(text: str, conversations: list[TracedConversation]) -> Json:
    found = [story for conversation in conversations if (story := _Story(conversation, Search(text)).told())]
    return {"text": text, "found": bool(found), "conversations": found}


class _Story:
    def __init__(self, conversation: TracedConversation, search: Search) -> None:
        self._number, self._search, self._sections = conversation.number, search, Sections()
        self._turns = dict(enumerate(conversation.turns, 1))
        self._holders = cache(self._find_holders)

    def told(self) -> Json | None:
        places = {number: self._places(turn) for number, turn in self._turns.items() if turn.view}
        steps, was_sent, before = list[Json](), False, list[Place]()
        for number in self._turning_points(places):
            holders, now = self._holders(number), places.get(number, before)
            if bool(holders) != was_sent or now != before:
                steps.append(self._step(number, holders, was_sent, before, now))
            was_sent, before = bool(holders), now
        if not steps:
            return None
        left = [step["turn"] for step in steps if not step["places"] and step["was_in_view"]]
        return {
            "conversation": self._number,
            "tenant": self._turns[1].tenant,
            "places": before,
            "in_history": was_sent,
            "left_at": left[-1] if left else None,
            "verdict": self._verdict(steps, left),
            "steps": steps,
        }

    def _places(self, turn: TracedTurn) -> list[Place]:
        found = {section.place for section in self._search.among(self._sections.of(turn, turn.view))}
        return [place for place in PLACES if place in found]

    def _find_holders(self, number: int) -> list[Section]:
        return self._search.among(self._sections.of(self._turns[number]))

    def _turning_points(self, places: dict[int, list[Place]]) -> list[int]:
        """Every view is read, but of the histories, which grow without end, only a few."""
        changes = {later for earlier, later in pairwise([0, *places]) if places.get(earlier, []) != places[later]}
        points = {1, *changes, len(self._turns)}
        for earlier, later in pairwise(sorted(points)):
            if (is_held := bool(self._holders(later))) != bool(self._holders(earlier)):
                points.add(self._first_turn(is_held, range(earlier + 1, later + 1)))
        return sorted(points)

    def _first_turn(self, is_held: bool, numbers: range) -> int:
        return numbers[bisect_left(numbers, True, key=lambda number: bool(self._holders(number)) == is_held)]

    def _step(self, number: int, holders: list[Section], was_sent: bool, before: list[Place], now: list[Place]) -> Json:
        turn, said, is_new = self._turns[number], list[str](), bool(holders) and not was_sent
        if is_new:
            said.append(f"It came in {_where(holders[0])}.")
        elif was_sent and not holders:
            said.append("The client no longer sent it: its own history or prompt had changed.")
        was_whole, is_whole = ({"prompt", "messages"} & {*places} for places in (before, now))
        if not turn.view:
            said.append("Nothing was sent in this turn.")
        elif holders and (is_new or was_whole) and not is_whole:
            said.append(self._how_it_went(turn, holders[-1]))
        elif holders and (lost := [place for place in before if place not in now and place not in was_whole]):
            what = " and the ".join("lines brought back" if place == "recall" else place for place in lost)
            said.append(f"{_cut(turn)}, and the {what} no longer held it.")
        if turn.view and now:
            said.append(f"The model saw it {_listed(now)}.")
        elif turn.view:
            said.append("It left the view." if before else "The model did not see it.")
        return {
            "turn": number,
            "places": now,
            "was_in_view": bool(before),
            "in_history": bool(holders),
            "message": holders[0].message if holders else None,
            "excerpt": self._search.excerpt(holders[0].text) if is_new else "",
            "explanation": " ".join(said),
        }

    def _how_it_went(self, turn: TracedTurn, holder: Section) -> str:
        kinds, view = {event.kind for event in turn.events}, self._sections.of(turn, turn.view)
        if holder.place == "prompt":
            return "The request would not fit, so your short_system took the place of the system prompt."
        if _is_still_answered(holder, self._sections.of(turn), view):
            cause = _cut(turn) if "cut" in kinds else "A rule in `results`, or an earlier cut, applied"
            return f"{cause}, and the {holder.label} was shortened without it."
        if "cut" not in kinds and kinds & {"repaired", "repair", "adapt"}:
            return f"The history was mended for the provider, and {_where(holder)} was left out."
        has_record = any(section.place == "record" for section in view)
        is_kept = any(section.place == "record" for section in self._search.among(view))
        passed_over = " The record's excerpts did not include it." if has_record and not is_kept else ""
        return f"{_cut(turn)}, and {_where(holder)} was taken out.{passed_over}"

    def _verdict(self, steps: list[Json], left: list[int]) -> str:
        if places := steps[-1]["places"]:
            whole = [later["turn"] for step, later in pairwise(steps) if "messages" in step["places"]]
            cut = f" Its own message went at turn {whole[-1]}." if whole and "messages" not in places else ""
            if left:
                back = next(step["turn"] for step in steps if step["turn"] > left[-1] and step["places"])
                return f"It was missing from the view in turns {left[-1]} to {back - 1}, and then came back.{cut}"
            return f"It is still in the view at the last turn ({len(self._turns)}), {_listed(places)}.{cut}"
        gone = f"It left the view at turn {left[-1]}." if left else "It was never in a view that this trace holds."
        return f"{gone} " + (
            "The client still sends it." if steps[-1]["in_history"] else "The client no longer sends it."
        )


def _is_still_answered(holder: Section, original: list[Section], view: list[Section]) -> bool:
    """Results are matched from the end, since some formats give them no ids."""
    theirs, ours = (
        [section for section in reversed(sections) if section.role == "tool" and section.place == "messages"]
        for sections in (original, view)
    )
    return any(old == holder and new.call_id == holder.call_id for old, new in zip(theirs, ours, strict=False))


def _where(section: Section) -> str:
    return (
        f"the {section.label}"
        if section.place == "prompt" or section.message is None
        else f"message {section.message} ({section.label})"
    )


def _listed(places: list[Place]) -> str:
    return " and ".join(PLACES[place] for place in places)


def _cut(turn: TracedTurn) -> str:
    events = {event.kind: event.data for event in turn.events}
    if (cut := events.get("cut")) is None:
        return "A cut from another request applied"
    if refusal := events.get("shrink"):
        return f"A cut was made because the provider could not take the request ({refusal['cause']})"
    size, budget = cut["tokens_before"], cut["budget"]
    sizes = f"the history had {size:,} tokens" + (f" and the budget was {budget:,}" if budget else "")
    return f"A cut was made because {_CAUSES.get(cut.get('cause', ''), '{}').format(sizes)}"
