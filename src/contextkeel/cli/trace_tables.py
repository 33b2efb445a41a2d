"""A trace in the terminal."""

from contextkeel.cli.tables import Screen
from contextkeel.jsonio import Json, without
from contextkeel.report.traced.summary import COUNTED
from contextkeel.report.traced.why import NEVER_CAME

MOST_CONVERSATIONS, MOST_WITH_TURNS, MOST_TURNS = 200, 10, 60


def print_summary(summary: Json, *, with_all_turns: bool) -> None:
    screen, totals, conversations = Screen(summary["unit"]), summary["totals"], summary["conversations"]
    if not conversations:
        return screen.say("No conversations: nothing has been traced here, or it has been deleted.")
    screen.say(
        f"Conversations: {totals['conversations']:,}. Turns: {totals['turns']:,}. {_sums(screen, totals)}", "bold"
    )
    for conversation in conversations[-MOST_CONVERSATIONS:-MOST_WITH_TURNS]:
        screen.say(f"{_title(conversation)}. {_sums(screen, conversation)}")
    for conversation in conversations[-MOST_WITH_TURNS:]:
        screen.heading(_title(conversation))
        if conversations[1:]:
            screen.say(_sums(screen, conversation))
        _turns(screen, conversation, with_all_turns)
    older = [f"The newest {MOST_CONVERSATIONS} are listed; --json has all."] * (len(conversations) > MOST_CONVERSATIONS)
    screen.notes([*older, *summary["remarks"], "--why TEXT follows a text, and --html PATH shows each view."])
    return None


def print_turn(summary: Json, number: int) -> None:
    screen, (conversation,) = Screen(summary["unit"]), summary["conversations"]
    turn = conversation["turns"][number - 1]
    screen.say(
        f"Conversation {conversation['conversation']}, turn {number}, {turn['time']}. {_sums(screen, turn)}", "bold"
    )
    screen.heading("Calls")
    calls = enumerate(turn["calls"], 1)
    rows = ([str(place), call["purpose"], str(call["http_status"] or ""), call["url"]] for place, call in calls)
    screen.table([">call", "for", ">status", "to"], rows)
    screen.heading("Events")
    for event in turn["events"]:
        screen.say(" ".join([event["kind"], *(f"{name}={value}" for name, value in without(event, "kind").items())]))


def print_why(why: Json) -> None:
    screen = Screen("")
    screen.say(f"“{why['text']}”", "bold")
    if not why["found"]:
        screen.say(NEVER_CAME)
    for story in why["conversations"]:
        screen.heading(f"Conversation {story['conversation']}{_of_tenant(story)}: {story['verdict']}")
        for step in story["steps"]:
            screen.say(f"Turn {step['turn']}: {step['explanation']}")
            if step["excerpt"]:
                screen.say(f"> {step['excerpt']}", "dim")


def _title(conversation: Json) -> str:
    turns, model = conversation["turns"], conversation["model"][:80] or "no model"
    began = turns[0]["time"][:16].replace("T", " ")
    count = f"{len(turns):,} turn{'s' * (len(turns) > 1)}"
    return f"Conversation {conversation['conversation']}{_of_tenant(conversation)}: {model}, {count} from {began}"


def _of_tenant(figures: Json) -> str:
    return f" of {figures['tenant']!r}" if figures["tenant"] else ""


def _sums(screen: Screen, figures: Json) -> str:
    counts = ", ".join(f"{name} {figures[name]:,}" for name in COUNTED.values() if figures[name] or name != "fallbacks")
    return f"{counts.capitalize()}. Cost: {screen.cost(figures['cost'])}."


def _turns(screen: Screen, conversation: Json, with_all: bool) -> None:
    def row(turn: Json) -> list[str]:
        figures = (turn[name] for name in ("messages", "input_tokens", "cached_tokens"))
        cells = [f"{figure:,}" if figure else "" for figure in figures]
        cost = screen.cost(turn["cost"]) if turn["cost"] else ""
        return [str(turn["turn"]), turn["time"][11:19], *cells, cost, ", ".join(turn["happened"])]

    shown = turns = conversation["turns"]
    if len(turns) > MOST_TURNS and not with_all:
        shown = [turns[0], *[turn for turn in turns[1:-1] if turn["happened"]][-MOST_TURNS:], turns[-1]]
    screen.table([">turn", ">time", ">messages", ">tokens", ">cached", ">cost", "what happened"], map(row, shown))
    if left_out := len(turns) - len(shown):
        screen.say(f"--conversation {conversation['conversation']} also lists the other {left_out:,} turns.", "dim")
