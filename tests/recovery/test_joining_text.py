import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contextkeel.formats.sse import Sse
from contextkeel.streaming.seam import Approach, Seam, Unjoinable, anchor

quick = settings(derandomize=True, max_examples=200, deadline=None)
answers = st.lists(
    st.sampled_from(["ha ", "ha ", "tide", " ", "\n\n", "潮水", "。", "A"]), min_size=2, max_size=60
).map("".join)


def joined(delivered, second, approach, piece=3):
    seam = Seam(delivered, approach)
    for start in range(0, len(second), piece):
        if (rest := seam.feed(second[start : start + piece])) is not None:
            return delivered + rest + second[start + piece :]
    return delivered + seam.finish()


@quick
@given(answers, st.data(), st.sampled_from(Approach), st.integers(1, 9))
def test_starting_over_in_the_same_words_gives_the_answer_once(answer, data, approach, piece):
    cut = data.draw(st.integers(1, len(answer)))
    assert joined(answer[:cut], answer, approach, piece) == answer


@quick
@given(answers, st.data(), st.integers(1, 9))
def test_repeating_the_anchor_gives_the_answer_once_however_repetitive_it_is(answer, data, piece):
    answer = "So " + answer
    cut = data.draw(st.integers(1, len(answer)))
    assert joined(answer[:cut], anchor(answer[:cut]) + answer[cut:], Approach.ASK, piece) == answer


@pytest.mark.parametrize(
    ("delivered", "second"),
    [
        ("The total is 40 euros, of which", "The total is 55 euros, of which ten are tax."),
        ("The total is 40 euros, of which", "It comes to 55 euros."),
        ("总价是四十欧元，其中", "一共五十五欧元。"),
        ("One two three ", "one two three four"),
        ("one two three ", "uno dos tres"),
        ("We said that it", " it is so."),
    ],
)
def test_a_join_without_evidence_is_refused(delivered, second):
    with pytest.raises(Unjoinable):
        joined(delivered, second, Approach.ASK)


@quick
@given(
    st.lists(st.text("a\u2028\u0085潮🙂 :", min_size=1), max_size=5),
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.integers(1, 20),
)
def test_events_are_framed_alike_however_they_arrive(texts, line_end, piece):
    stream = "".join(f"event: x{line_end}data: {text}{line_end}{line_end}" for text in texts).encode()
    framer = Sse()
    events = [event for at in range(0, len(stream), piece) for event in framer.feed(stream[at : at + piece])]
    assert [Sse.data_of(event).decode() for event in events] == texts
