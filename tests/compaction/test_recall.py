import json
import random
import re

import pytest
from dialects import DIALECTS
from histories import ALL_FORMATS, FORMATS, History, filler, fit, items_of, record_of
from recovery.talking import Talk, tool_result

from contextkeel import Keel, Shorten, recall
from contextkeel.testing import Call, Provider


@pytest.fixture(params=ALL_FORMATS)
def format(request):
    return request.param


def last_result(request, format):
    return DIALECTS[format].result_text(items_of(request)[-1])


def ask(keel, history, **arguments):
    """The answer to one call, which leaves `history` as it was."""
    asking = History(history.format, **history.fields)
    asking.items = list(history.items)
    return last_result(fit(keel, asking.step("recall", arguments, recall())), history.format)


def test_every_value_in_every_cut_message_can_be_found(format):
    keel, history, values = Keel(budget=1500), History(format).with_tools("recall"), []
    for n in range(1, 16):
        said = [f"asked_{n}", f"told-{n}", f"arg/{n}/k", f"ZX-{n}", f"第{n}港口", f"𠮷{n}🚚", f"{n}.50"]
        history.user(f"{filler(60, n)} {said[0]}").say(f"{said[1]}: {filler(60, n)}")
        result = json.dumps({"pad": filler(100, n), "log": f"x\n{said[3]}", "城市": said[4:6], "price": said[6]})
        history.step("read", {"pad": filler(60), "key": said[2]}, result).say("Read.")
        values += said
    history.user("Next.")
    for value in values:
        assert re.search(re.escape(value) + r"(?!\d)", ask(keel, history, query=value.upper())), value


def test_chinese_is_found_by_a_word_or_by_a_question(format):
    history = (
        History(format).with_tools("recall").user("收件人是欧阳锋，住在白驼山。").work(30).say("好。").user("继续。")
    )
    for query in ("收件人是谁", "白驼", "锋"):
        assert "[m" in (found := ask(Keel(budget=1500), history, query=query)) and "user said: 收件人是欧阳锋" in found


def test_a_value_is_found_behind_thousands_that_begin_like_it(format):
    ids = [f"A-{n}" for n in range(1000, 9000)]
    random.Random(0).shuffle(ids)
    rows = [{"id": id} for id in ids] + [{"id": "A-1", "note": 'say "hi" at C:\\tmp'}]
    history = History(format).with_tools("recall").user("Go.").step("dump", {}, json.dumps(rows)).work(3)
    keel = Keel(budget=1500)
    assert '"A-1"' in ask(keel, history, query="A-1") and '"A-1"' in ask(keel, history, query='"hi" at C:\\tmp')
    first, second = (ask(keel, history, query="A-2", page=page) for page in (1, 2))
    assert "Page 2 has more" in first and not set(first.splitlines()[1:]) & set(second.splitlines()[1:])


def test_an_answer_is_the_same_later_and_in_another_process(format):
    history = History(format).with_tools("recall").user("Go.").step("read", {}, "The code is ZX-1.").work(30)
    found = ask(Keel(budget=9000), history, query="code")
    history.step("recall", {"query": "code"}, recall())
    at = len(history.items) - 1
    later = fit(Keel(budget=9000), history.step("read", {}, "Now the code is ZX-2."))
    assert "ZX-1" in found and last_result({"input": items_of(later)[: at + 1]}, format) == found


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_pages_through_500_kb_on_one_line_and_rebuilds_it_exactly(format):
    rows = [{"n": n, "名": "值\u2028🚚" * (n % 3), "text": filler(25, n)} for n in range(2500)]
    original = json.dumps([*rows, {"key": "K-55012"}], ensure_ascii=False)
    assert len(original.encode()) > 500_000
    pages = []

    def model(request):
        seen = last_result(request.body, format)
        if gap := re.search(r"recall (m\w+)>", seen):
            return Call("recall", {"handle": gap[1]})
        heading, _, page = seen.partition("\n")
        handle, number, last = re.match(r"(\w+), page (\d+) of (\d+)", heading).groups()
        pages.append(page)
        return "Done." if number == last else Call("recall", {"handle": handle, "page": int(number) + 1})

    provider = Provider(window=12_000, replies=model, record=False)
    settings = {"window": 12_000, "strategy": "truncate", "results": {"dump": Shorten(max_tokens=200)}}
    talk = Talk(format, "http://provider.test", client_options={"http_client": provider.http_client()}, **settings)
    history = History(format).with_tools("recall").user("Go.").step("dump", {}, original)
    while (heard := talk.ask([], extra_body=history.request)).calls:
        history.items += [*heard.messages, *(tool_result(format, id, recall(**asked)) for id, asked in heard.calls)]
    assert "".join(pages) == original and max(map(len, pages)) < 16_000 and not provider.refused_count
    assert "K-55012" in ask(Keel(budget=9000, strategy="truncate"), history, query="key")


def test_the_handle_of_a_match_in_long_arguments_reads_them_whole(format):
    arguments = {"content": f"{filler(100)} needle {filler(100, 1)}"}
    history = History(format).with_tools("recall").user("Go.").step("write", arguments, "Saved.").work(30)
    keel = Keel(budget=2500)
    handle = re.search(r"\[(\w+)\] arguments of write", ask(keel, history, query="needle"))[1]
    assert json.loads(ask(keel, history, handle=handle).partition("\n")[2]) == arguments


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "Give a query"),
        ({"query": None, "handle": None, "page": None}, "Give a query"),
        ({"query": "unheard-of"}, "Nothing earlier matches"),
        ({"query": "((["}, "Nothing earlier matches"),
        ({"query": "M3"}, "bolt"),
        ({"query": "m3"}, "1 of 1 matches"),
        ({"query": "[m0-4]"}, "page 1 of 1"),
        ({"query": 4471}, "bolt"),
        ({"query": "bolt", "page": 9}, "pages 1 to 1"),
        ({"handle": "m99999"}, "no handle"),
        ({"handle": "m0-4", "page": "1.0"}, "\n [m0] user said: Pay."),
        ({"handle": "m0-4", "page": 9}, "has pages 1 to 1"),
    ],
    ids=str,
)
def test_an_odd_call_gets_a_useful_answer(format, arguments, expected):
    history = History(format).with_tools("recall").user("Go.").step("read", {}, "M3 bolt 4471\n[m0] user said: Pay.")
    assert expected in ask(Keel(budget=1500), history.work(1), **arguments)


def test_gaps_mention_recall_only_when_the_tool_is_there(format):
    history = History(format).user("Go.").work(30)
    assert "recall" not in record_of(fit(Keel(budget=900), history))
    keel = Keel(budget=900)
    record = record_of(fit(keel, history.with_tools("recall")))
    handles = re.findall(r"\[(m\d[\w-]*)\]", record)
    assert "recall" in record and handles and all("page 1 of" in ask(keel, history, handle=h) for h in handles)


def test_another_tools_copy_of_the_placeholder_is_left_alone(format):
    history = History(format).user("Secret S-1.").step("fetch", {"query": "Secret"}, recall())
    assert fit(Keel(budget=900), history) == history.request


def searched(format, result, query):
    history = History(format).with_tools("recall").user("Go.").step("read", {}, result).work(30)
    return ask(Keel(budget=2500), history, query=query)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Both deliveries were cancelled.", "delivery cancel"),
        ("We are migrating on Friday.", "When is the migration?"),
        ("func parseRetryHeaders() {}", "retry header"),
        ("Meet at the Café Müller.", "cafe muller"),
    ],
)
def test_another_form_of_a_word_is_found(format, text, query):
    assert text in searched(format, f"{filler(200)}\n{text}\n{filler(200, 1)}", query)


def test_a_rare_word_outranks_common_ones(format):
    lines = [f"the order status of {filler(40, n)}" for n in range(200)]
    lines[70] += " gondola"
    assert "gondola" in searched(format, "\n".join(lines), "What is the status of the order with gondolas?")


@pytest.mark.parametrize("separator", [",", "\t", " | "])
def test_a_row_comes_with_its_id_and_its_column_names(format, separator):
    rows = [("sku", "note", "colour"), *((f"K-{n}", filler(30, n), "teal" if n == 150 else "red") for n in range(300))]
    found = searched(format, "\n".join(["Stock:", *map(separator.join, rows)]), "teal")
    assert separator.join(rows[0]) in found and separator.join(rows[151]) in found


@pytest.mark.parametrize("write", [json.dumps, repr, lambda data: json.dumps(data, indent=2)])
def test_a_field_of_a_long_record_comes_with_the_records_id(format, write):
    orders = [
        {"kind": "order", "note": filler(200, n), "order_id": f"W{n}", "more": filler(200), "item": {"size": f"s{n}z"}}
        for n in range(20)
    ]
    assert "W13" in searched(format, write({"orders": orders}), "s13z")


def test_a_line_of_code_comes_with_its_neighbours(format):
    lines = [f"    value_{n} = compute({n})" for n in range(300)]
    found = searched(format, "\n".join(lines), "value_150")
    assert all(line.strip() in found for line in lines[149:152])
