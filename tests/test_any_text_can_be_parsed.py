"""No text makes a parser raise. The long texts would take quadratic code many times the timeout."""

import json
import random

import pytest

from contextkeel import Keel, classify
from contextkeel.compaction.outlines import outline
from contextkeel.compaction.pieces import split
from contextkeel.compaction.record.frame import defused
from contextkeel.compaction.shorten import shorten
from contextkeel.formats import FORMATS

FRAGMENTS = [
    *"{}[]()<>,:=\"'\\ \n\t|#-.a1中\ud800\0",
    *("<html>", "<math>", '<a xlink:href="a">', "<a href>", "</a>", "<td>", "<svg>", "<!--", "<script>", "&#1114112;"),
    *('{"x":', '"id"', "1e9999999999999999999", "9" * 5000, "null", "None", "A(b=", "\\N{", "\\ud800", "}\n{", "```"),
    *("max_tokens", " tokens", "limit ", "retry in ", " images", "²", "٣", "data: "),
]
VALUES = ["1e9999999999999999999", "1e999", "9" * 5000, '"\\ud800"', '""', '"{\\"a\\":1}"', '"<p>"', "null", "7", "{}"]
MILLION = 1_000_000
LONG = {
    "clipped JSON": lambda: '{"a":"' + '\\"' * (MILLION // 2),
    "clipped repr": lambda: "['" + "\\'" * (MILLION // 2),
    "spaces": lambda: "<" + " " * MILLION,
    "nested blocks": lambda: "<html>" + "<DL><dd>" * (MILLION // 2),
    "unclosed formatting": lambda: "<html>" + "".join(f"<p><em a={n}>x</p>" for n in range(100_000)),
    "unclosed pictures": lambda: "<html>" + "<svg>" * (MILLION // 4),
    "unclosed tags": lambda: "<html>" + "<a b='" * (MILLION // 4),
    "unclosed comments": lambda: "<html>" + "<!--" * (MILLION // 4),
    "a long entity": lambda: "<html>&#" + "1" * MILLION + ";",
    "brackets": lambda: "[" * (MILLION // 4),
    "unclosed fences": lambda: "```a\n<a1>\n" * 100_000,
}


def nested_json(rng, depth=3):
    if not depth or rng.random() < 0.2:
        return rng.choice(VALUES)
    items = [nested_json(rng, depth - 1) for _ in range(rng.randrange(4))]
    if rng.random() < 0.5:
        return f"[{','.join(items * rng.randrange(1, 4))}]"
    return "{" + ",".join(f'"{rng.choice(["id", "name", "", "a.b"])}":{item}' for item in items) + "}"


def parse_every_way(text):
    assert all("\n" not in row.text for row in outline(text))
    assert len(shorten(text, 50)) <= 5000
    assert "\n".join(piece.text for piece in split(text)) == text
    assert "<record" not in defused(text)
    assert classify(400, {"retry-after": text}, text).kind


@pytest.mark.parametrize("seed", range(4))
def test_jumbled_text(seed):
    rng = random.Random(seed)
    for _ in range(100):
        parse_every_way(rng.choice(["", "<html>", "[", "a="]) + "".join(rng.choices(FRAGMENTS, k=rng.randrange(30))))
        parse_every_way(nested_json(rng))


@pytest.mark.parametrize("name", LONG)
def test_long_text(name):
    parse_every_way(LONG[name]())


def test_a_long_key_is_not_repeated_for_each_field():
    rows = outline(json.dumps({"k" * 20_000: {f"f{n}": n for n in range(1000)}}))
    assert sum(len(subject) for row in rows for subject in row.subjects) < 2 * MILLION


@pytest.mark.parametrize("result", ['{"x":1e9999999999999999999}', '<html><math><a xlink:href="a">link'])
def test_an_odd_result_does_not_spoil_a_cut(result):
    events, messages = [], [{"role": "user", "content": "Look it up."}]
    for n in range(100):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "get", "arguments": "{}"}}
        messages += [{"role": "assistant", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": f"c{n}", "content": result if n < 3 else "word " * 50}]
    Keel(window=4000, summarizer=None, on_event=events.append).fit({"model": "m", "messages": messages})
    assert [event.kind for event in events] == ["cut"]


def test_a_page_keeps_its_text_and_links():
    page = """<html><style>p{}</style><!-- <p>no --><H2 title="a>b">Tea &amp; cake</H2><svg><text>no</text></svg>
    <ul><li><a href='/x?a=1&copy=2'>one</a><li><a href="#top">1 < 2</a></ul><table><tr><td>a<td>b</table><svg/>end"""
    rows = [row.text for row in outline(page)]
    assert rows == ["## Tea & cake", "- one (/x?a=1&copy=2)", "- 1 < 2", "a | b |", "end"]


@pytest.mark.parametrize("name", FORMATS)
def test_frames_do_not_depend_on_how_the_bytes_arrive(name):
    rng, format = random.Random(0), FORMATS[name]
    for _ in range(300):
        chunks = rng.choices([b"\r", b"\n", b"\n\n", b"data: ", b"{}", b"[1]", b"\xff", b":", b"[DONE]"], k=20)
        framing, parser = format.framing(), format.parser()
        frames = [frame for chunk in chunks for frame in framing.feed(chunk)]
        assert frames == format.framing().feed(b"".join(chunks))
        assert all(parser.read(frame).kind for frame in frames)
