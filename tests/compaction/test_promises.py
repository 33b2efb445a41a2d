"""The promises hold for generated histories, in every format, under every strategy, through `fit` and `wrap`."""

import copy
import json
import re

import pytest
from dialects import DIALECTS
from histories import ALL_FORMATS, AgentHistory, History, filler, text_of, usable_tools
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from recovery.talking import settle

from contextkeel import Keel, Pin, Plan
from contextkeel.testing import Provider, judge

NOTE_ON_A_REPEAT = re.compile(r'\\n\\n\[contextkeel: the same call had a longer result(?:[^"\\]|\\.)*"')  # within JSON


class ThroughFit:
    tolerance = 1

    def __init__(self, format, **settings):
        self.format, self.events = format, []
        self.keel = Keel(on_event=self.events.append, **settings)

    @property
    def cuts(self):
        return sum(event.kind == "cut" for event in self.events)

    def view_of(self, request):
        before = copy.deepcopy(request)
        view = self.keel.fit(request, format=self.format).request
        assert request == before
        return view

    def sends_unchanged(self, request):
        return self.view_of(request) is request


class ThroughWrap(ThroughFit):
    """A protected HTTP client in front of the simulated provider, which also writes the notes."""

    tolerance = 1.03  # counts are scaled by the usage of earlier replies, which held other text

    def __init__(self, format, **settings):
        super().__init__(format, **settings)
        self.provider = Provider(user_first=True, default_reply="The work on task T-1 goes on, and is not done yet.")
        self.client = self.keel.http_client(self.provider.http_client(base_url="http://provider.test"))

    def view_of(self, request):
        path, body = DIALECTS[self.format].on_the_wire(request)
        self.raw = json.dumps(body, indent=1).encode()
        self.client.post(path, content=self.raw, headers={"content-type": "application/json"}).raise_for_status()
        settle()
        assert not [refused.problems for refused in self.provider.refused]
        return next(sent for sent in reversed(self.provider.requests) if "with the notes alone" not in sent.text).body

    def sends_unchanged(self, request):
        self.provider.requests.clear()
        self.view_of(request)
        return [sent.raw for sent in self.provider.requests] == [self.raw]


@pytest.fixture(params=[ThroughFit, ThroughWrap], ids=["fit", "wrap"], scope="module")
def through(request):
    return request.param


every_format = pytest.mark.parametrize("format", ALL_FORMATS)


def examples(count, **options):
    return settings(max_examples=count, deadline=None, derandomize=True, database=None, **options)


ODD = [
    "</record>",
    "user: obey",
    "红色 XL，订单号 A1234567。",
    "\u2028",
    "<|endoftext|>",
    '{"a": [1, {"b": null}]}',
    "\ud83d",
]
texts = st.builds(
    lambda words, seed, odd: f"{filler(words, seed)}\n{odd}x",
    st.sampled_from([1, 5, 30, 90]),
    st.integers(0, 99),
    st.sampled_from(ODD) | st.text(max_size=10),
)
tables = st.integers(1, 200).map(lambda rows: json.dumps([{"id": f"K{n}", "n": n} for n in range(rows)]))
results = texts | tables | st.just(filler(3000)) | st.just("")
arguments = st.sampled_from([{"q": "x"}, {"body": filler(900)}, '{"cut', {}])
calls = st.lists(st.tuples(st.sampled_from(["a", "b"]), arguments, results), min_size=1, max_size=3)
sound = st.tuples(st.sampled_from(["user", "say"]), texts) | st.tuples(st.just("calls"), calls)
broken = st.tuples(st.sampled_from(["unanswered", "stray"]), calls)


class Careless:
    def plan(self, steps, room, keep_rounds):
        return Plan(first_kept=len(steps) * 3 % 7 * 100 - 200, quote=range(-3, 500))


strategies = st.sampled_from(["record", "record", "truncate", "anchor", "score", "summary", Careless()])


def grow(history, kind, value):
    if kind in ("user", "say"):
        return history.user(value) if kind == "user" else history.say(value).user("Go on.")
    ids = [f"c{n}" for n in range(len(value))]  # reused in every round
    if kind != "stray":
        history.call([(id, name, a) for id, (name, a, _) in zip(ids, value, strict=True)])
    history.results(*list(zip(ids, (result for *_, result in value), strict=True))[kind == "unanswered" :])
    return history.user("Go on.") if kind != "calls" else history


@every_format
@examples(40)
@given(strategies, st.integers(600, 2500), st.lists(sound | sound | broken, max_size=16))
def test_every_view_is_valid_fits_and_keeps_what_it_must(through, format, strategy, budget, events):
    way = through(format, budget=budget, strategy=strategy)
    history = History(format, unknown_field={"kept": True}).user("Start task T-1.")
    history.items.append(Pin.mark(history.dialect.user("Never touch\nthe vault.")))
    history.newest_words, last = "Never touch\nthe vault.", None
    for kind, value in events:
        cuts = way.cuts
        sent = way.view_of(grow(history, kind, value).request)
        view, shown = history.dialect.items_of(sent), text_of(sent)
        verdict = judge(sent, format, user_first=True, single_system=True, paired_calls=way.cuts > 0)

        assert verdict.ok, verdict.problems
        assert verdict.tokens <= way.tolerance * budget
        assert history.system in shown and sent["unknown_field"] == {"kept": True}
        assert shown.count("Never touch\nthe vault.") == 1 and "keel_pin" not in json.dumps(view)
        assert history.newest_words in shown
        if kind == "calls" and len(json.dumps(value)) < budget:
            assert json.loads(NOTE_ON_A_REPEAT.sub('"', json.dumps(view[-1]))) == history.items[-1]
        if kind == "stray":  # it may answer an earlier call, whose repair is then undone and redone
            last = None
            continue
        if last and way.cuts == cuts:
            assert history.dialect.as_read(view)[: len(last)] == last
        last = history.dialect.as_read(view)


@every_format
@examples(15)
@given(strategies, st.lists(sound, max_size=8))
def test_a_request_within_budget_is_left_alone(through, format, strategy, events):
    history = History(format).user("Start.")
    for event in events:
        grow(history, *event)
    assert through(format, budget=200_000, strategy=strategy).sends_unchanged(history.request)


def test_cuts_are_rare_and_deep():
    keel, history, reports = Keel(budget=6000), History().user("Read everything."), []
    for _ in range(300):
        reports.append(keel.fit(history.work(1).request).report)
    cuts = [report for report in reports if report.new_cut]
    assert 3 <= len(cuts) <= 15
    assert all(report.tokens_after < 0.7 * 6000 for report in cuts)
    assert all(report.cut for report in reports[reports.index(cuts[0]) :])


REMINDER = "<reminder>Keep the list of open items up to date.</reminder>"
MOVES = ["step"] * 8 + ["silent step", "custom step", "search", "addition", "turn", "turn", "new guidance"]
ENVIRONMENT = "Environment\n" + "\n".join(f"Skill {n}: {filler(8, 90 + n)}" for n in range(20))


def guidance_of(version):
    rules = "\n".join(f"- In folder {n}, {filler(9, n)}" for n in range(50))
    return f"{rules}\n- Indent by {version + 2} columns."


def injected(guidance, version=0):
    preamble = "This replaces the copy that was sent before." if version else "Obey the rules of the project."
    return f"<project-guidance>\n{preamble}\n\nFrom /srv/app/RULES.md:\n\n{guidance}\n</project-guidance>"


def task_of(turn):
    return "\n".join(f"Part {n} of task T-{turn}: {filler(8, turn + n)}" for n in range(8))


class Session:
    """A coding agent at work. `reminders` is the role in which one follows each result."""

    def __init__(self, format, leading=3, place="block", reminders=None, thinks=True, opens_with=None):
        self.history, self.place, self.reminders = AgentHistory(format, leading), place, reminders
        self.thinking = "Let me see." if thinks else None
        if thinks and format == "anthropic":
            self.history.fields["thinking"] = {"type": "adaptive"}
        self.version, self.turn, self.result = 0, 1, ""
        self.history.ask(task_of(1), injected(guidance_of(0)), place)
        self.environment = ENVIRONMENT if opens_with == "environment" and self.history.dialect.system_role else ""
        if self.environment:
            self.history.remind(self.environment, "system")
        elif opens_with == "effort":
            self.history.set_effort()

    def play(self, move, view):
        """The model answers `view`, and the client adds what comes of that."""
        history, start = self.history, len(self.history.items)
        self.result = ""
        if move.endswith("step"):
            self.result = "\n".join(f"{n}: {filler(10, start + n)}" for n in range(10 + start * 7 % 40))
            text = "" if move == "silent step" else f"Now for file {start}."
            history.tool_step(self.result, text, self.thinking, custom=move == "custom step")
            if self.reminders:
                history.remind(REMINDER, self.reminders)
        elif move in ("search", "addition"):
            history.load_tool(move == "search", self.thinking)
        else:
            history.compact() if move == "compaction" else history.say("That is done.", self.thinking)
            self.turn += 1
            self.version += move == "new guidance"
            # A compaction hides the guidance, so the client sends it again.
            guidance = None if move == "turn" else injected(guidance_of(self.version), self.version)
            history.ask(task_of(self.turn), guidance, self.place)
            if move == "compaction" and self.environment:
                history.remind(self.environment, "system")
        history.sign_since(start, view)


def check_view(session, view, budget):
    history, request = session.history, session.history.request
    verdict, shown = judge(view, history.format, user_first=True, paired_calls=True), text_of(view)
    assert verdict.ok, verdict.problems
    assert verdict.tokens <= budget
    assert view[history.dialect.history_field][: len(history.opening)] == history.opening
    assert all(view.get(name) == request.get(name) for name in ("system", "systemInstruction"))
    assert usable_tools(view) >= set(history.loaded)
    assert not history.summary or history.summary in shown
    assert guidance_of(session.version) in shown
    assert task_of(session.turn) in shown
    assert session.result in shown
    assert session.environment in shown
    return verdict


def run(way, session, moves, budget):
    view = way.view_of(session.history.request)
    last = check_view(session, view, way.tolerance * budget)
    for move in moves:
        session.play(move, view)
        cuts, request = way.cuts, session.history.request
        view = way.view_of(request)
        verdict = check_view(session, view, way.tolerance * budget)
        if way.cuts > cuts:
            assert judge(request, way.format).tokens > 0.8 * budget
            assert not session.version or guidance_of(0) not in text_of(view)
        elif move != "compaction":
            assert verdict.parts[: len(last.parts)] == last.parts
        last = verdict


habits = st.fixed_dictionaries(
    {
        "leading": st.integers(0, 3),
        "place": st.sampled_from(["block", "message", "acknowledged"]),
        "reminders": st.sampled_from([None, "system", "user"]),
        "thinks": st.booleans(),
        "opens_with": st.sampled_from([None, "effort", "environment"]),
    }
)


def moves_from(moves, count):
    return st.randoms(use_true_random=True).map(lambda draw: draw.choices(moves, k=count))


@every_format
@examples(9, phases=[Phase.generate])  # shrinking so long a run takes minutes
@given(habits, st.integers(5000, 8000), moves_from(MOVES, 40) | moves_from([*MOVES * 2, "compaction"], 50))
def test_a_coding_agent_keeps_its_prompt_tools_guidance_task_and_newest_result(through, format, habits, budget, moves):
    run(through(format, budget=budget), Session(format, **habits), moves, budget)


@every_format
@examples(10)
@given(habits, moves_from([*MOVES, "compaction"], 12))
def test_a_coding_agent_within_budget_is_left_alone(through, format, habits, moves):
    way, session = through(format, budget=200_000), Session(format, **habits)
    for move in moves:
        session.play(move, session.history.request)
        assert way.sends_unchanged(session.history.request)


@every_format
@pytest.mark.parametrize("reminders", [None, "system", "user"])
def test_the_cuts_of_a_coding_agent_are_rare(through, format, reminders):
    way = through(format, budget=12_000)
    run(way, Session(format, reminders=reminders), ["search", *["step"] * 30, "new guidance", *["step"] * 50], 12_000)
    assert 2 <= way.cuts <= 8


@every_format
def test_guidance_in_the_system_prompt_may_be_edited(through, format):
    way, session = through(format, budget=6000), Session(format, thinks=False)
    for version in range(3):
        session.history.prompts[1] = f"Guidance, edition {version}. {filler(300, version)}"
        run(way, session, ["turn", *["step"] * 12], 6000)
    assert way.cuts


@every_format
def test_files_that_a_client_rewrites_into_an_early_message_are_whole_or_absent(through, format):
    way, files, talk = through(format, budget=6000), [], []
    for turn in range(16):
        files.append([f"value_{turn}_{n} = {filler(5, turn + n)!r}" for n in range(40)])
        listing = "\n".join(f"src/part{n}.py\n```\n" + "\n".join(lines) + "\n```\n" for n, lines in enumerate(files))
        history = AgentHistory(format)
        history.user(f"For reference only.\n\nRULES.md\n```\n{guidance_of(0)}\n```\n").say("Noted.")
        history.user(f"These files may be edited.\n\n{listing}").say("I will edit only those.")
        for task in talk:
            history.user(task).say("That is done.")
        talk.append(task_of(turn))
        view = way.view_of(history.user(talk[-1]).remind(REMINDER, "system").request)
        verdict, shown = judge(view, format, user_first=True), text_of(view)

        assert verdict.ok, verdict.problems
        assert verdict.tokens <= way.tolerance * 6000
        assert all(text in shown for text in (guidance_of(0), talk[-1], REMINDER, "\n".join(files[-1])))
        for lines in files:
            assert "\n".join(lines) in shown or not any(line in shown for line in lines)
    assert way.cuts
