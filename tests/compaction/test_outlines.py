"""No outline invents, merges, alters or drops a value, and text that an edit may quote survives."""

import json
import random
import re
from collections import Counter
from itertools import count

import pytest

from contextkeel.compaction.outlines import outline
from contextkeel.compaction.shorten import shorten

SEEDS = range(4)
NUMBERS = ["{}", "-{}", "{}.10", "0.000000{}0", "{}e-7", "{}E+2"]
WORD = re.compile(r"[\w.+-]*\w")


def lines(text):
    return [row.text for row in outline(text if isinstance(text, str) else json.dumps(text))]


class Maker:
    """Makes documents in which every value is different, so that each can be traced."""

    def __init__(self, seed):
        self.rng, self.numbers, self.values = random.Random(seed), count(1000), []

    def value(self, forms=("v{}", *NUMBERS)):
        self.values.append(self.rng.choice(forms).format(next(self.numbers)))
        return self.values[-1]

    def several(self, make, least=1):
        return [make() for _ in range(self.rng.randint(least, 4))]

    def data(self, record, depth=3):
        def fields():
            names = [name for name in ("id", "name", "fa", "fb", "fc") if self.rng.random() < 0.8] or ["fa"]
            return record([(name, self.data(record, depth - 1)) for name in names])

        match self.rng.randrange(2, 6) if depth == 3 else self.rng.randrange(-6, 6) if depth else 0:
            case 1:
                words = [self.value(["v{}"]) for _ in range(self.rng.choice([1, 3, 120]))]
                return json.dumps(self.rng.choice([" ", "|", ", ", "; ", "\n"]).join(words))
            case 2:
                return fields()
            case 3:
                return f"[{', '.join(self.several(fields))}]"
            case 4:
                return "{" + ", ".join(self.several(lambda: f'"{self.value(["k{}"])}": {fields()}')) + "}"
            case 5:
                return f"[{', '.join(self.several(lambda: self.data(record, depth - 1)))}]"
        return self.value(NUMBERS)

    def json(self):
        return self.data(lambda pairs: "{" + ", ".join(f'"{name}": {text}' for name, text in pairs) + "}")

    def repr(self):
        return f"[{self.data(lambda pairs: self.value(['C{}']) + '(' + ', '.join(map('='.join, pairs)) + ')')}]"

    def xml(self, depth=3):
        name = "body" if depth == 3 else self.value(["e{}"])
        inner = "".join(self.several(lambda: self.xml(depth - 1))) if depth else self.value()
        return f'<{name} at="{self.value()}">{inner}</{name}>'

    def html(self, depth=3):
        name = (
            "html"
            if depth == 3
            else self.rng.choice(
                ["div", "span", "sup", "b", "em", "td", "tr", "li", "a", "code", "del", "x-y", "button"]
            )
        )
        inner = "".join(self.several(lambda: self.html(depth - 1))) if depth else self.value()
        return f"<{name}>{inner}</{name}>"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["json", "repr", "xml", "html"])
def test_every_value_stands_as_in_the_original(kind, seed):
    for case in range(40):
        maker = Maker(f"{seed}/{case}")
        text = getattr(maker, kind)()
        shown = "\n".join(lines(text)).replace("\\n", " ")
        # A key that leads to a single payload is joined to the path with a dot.
        shown = re.sub(r"\.(?=[a-z])", " ", shown)
        found = Counter(word for word in WORD.findall(shown) if re.search(r"\d{4}", word))
        assert set(found) == set(maker.values), text
        assert kind == "xml" or max(found.values()) == 1, text


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_reads_back_as_its_records(seed):
    maker = Maker(seed)
    for _ in range(50):
        records = [
            {name: maker.value() for name in "abcde" if name < "d" or maker.rng.random() < 0.6} | {"same": "x"}
            for _ in range(maker.rng.randint(3, 6))
        ]
        header, *rows = lines(records)
        names = header.removeprefix(f"[{len(records)}] (all: same=x) ").split("|")
        cells = [zip(names, row.strip().split("|"), strict=True) for row in rows]
        assert [{name: cell for name, cell in row if cell} | {"same": "x"} for row in cells] == records


@pytest.mark.parametrize("seed", SEEDS)
def test_code_and_markdown_equal_the_original_up_to_white_space(seed):
    rng = random.Random(seed)
    kinds = ["```", "---", "|---|---|", "| a | b |", "## Title", "    }", "", "\tx = 1", "- one", "=====", "  12\tf()"]
    kinds += ["call(a, b) " * 70, "It ends. " * 40, "#", "****"]
    for _ in range(50):
        text = "\n".join(["# Notes", *(line for line in rng.choices(kinds, k=30) for _ in range(rng.randint(1, 2)))])
        assert " ".join(lines(text)).split() == text.split()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("<p><span>12</span><sup>99</sup> un<b>able</b>, <code>x</code>.</p>", ["12 99 unable, x."]),
        ("<p><del>$20</del>$15</p>", ["<del>$20</del>$15"]),
        ("<div><pre>if a:\n    <span>b</span>(1 &lt; 2)\n</pre></div>", ["if a:", "    b(1 < 2)"]),
        ("<body><id>123</id><qty>4</qty></body>", ["<body><id>123</id><qty>4</qty></body>"]),
        ("[Credit(amount=50), Debit(amount=20)]", ["[2] class|amount", " Credit|50", " Debit|20"]),
        ("{'at': date(2024, 1, 2), 'n': Decimal('1.50')}", ["at=date(2024, 1, 2), n=Decimal('1.50')"]),
        ('{"a": 0.00000050, "b": -0, "c": 1e3}', ["a=0.00000050, b=-0, c=1e3"]),
        ('{"main": {"base": "main", "n": 1}}', ["main={base=main, n=1}"]),
        ('{"a": 1, "a": 2}', ['{"a": 1, "a": 2}']),
        ('{"x1": {"n": 1}, "x2": {"n": 2}}', ["[2] key|n", " x1|1", " x2|2"]),
        (
            '{"7": {"id": 7, "options": {"size": "S", "hue": "red"}}, "8": {"id": 8, "options": {"size": "M"}}}',
            ["[2] id|options{size,hue}", " 7|S,red", " 8|M,"],
        ),
        (
            '[{"id": 1, "log": "a\\nb"}, {"id": 2, "log": "c"}]',
            ["[2] id|log", " 1|↓", "  log:", "   a", "   b", " 2|c"],
        ),
        ("retry\n" * 500, ["retry [×500]"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_outline(text, rows):
    assert lines(text) == rows


def test_a_page_without_text_is_shown_as_its_source():
    page = '<!doctype html>\n<title>App</title>\n<div id="root"></div>\n<script src="/main.js"></script>'
    assert lines(page) == page.split("\n")


def test_xml_on_one_line_has_each_element_under_its_own():
    rows = outline("<orders>" + "".join(f'<order n="{n}"><qty>{n}</qty></order>' for n in range(20)) + "</orders>")
    row = next(row for row in rows if row.text.strip() == "<qty>7</qty>")
    assert rows[row.parent].text.strip() == '<order n="7">'


def test_shortened_json_keeps_the_spelling_of_numbers():
    assert shorten("[" + ", ".join(["0.00000050"] * 5000) + "]", 100).startswith("[0.00000050,0.00000050,")
