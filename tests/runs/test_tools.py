import dataclasses
import datetime
import functools
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from runs.scenes import calling

from contextkeel.errors import SettingsError
from contextkeel.runs import Run, tool


class Address(BaseModel):
    city: str


@dataclasses.dataclass
class Parcel:
    day: datetime.date
    to: Address


def ship(parcel: "Parcel", count: Annotated[int, Field(gt=0, description="Boxes")], json: Literal["a", "b"] = "a"):
    """Ship a parcel."""
    return {"city": parcel.to.city, "year": parcel.day.year, "count": count, "json": json}


def results(disk, function, *arguments):
    with Run("job", store=disk, tools=[function]) as run:
        name = run.tool_schemas("anthropic")[0]["name"]
        run.add("Go.", calling(*[(name, each) for each in arguments]))
        return [message["content"] for message in run.call_tools()]


def test_the_schema_comes_from_the_hints_and_the_docstring(disk):
    described = Run("job", store=disk, tools=[tool(ship, idempotent=True)]).tool_schemas("anthropic")[0]
    schema = described["input_schema"]
    assert (described["name"], described["description"]) == ("ship", "Ship a parcel.")
    assert schema["required"] == ["parcel", "count"]
    assert schema["properties"]["count"] == {"type": "integer", "exclusiveMinimum": 0, "description": "Boxes"}
    assert schema["properties"]["json"]["enum"] == ["a", "b"] and "Address" in schema["$defs"]


def test_arguments_arrive_as_their_types_or_not_at_all(disk):
    good = {"parcel": {"day": "2027-01-02", "to": {"city": "北京"}}, "count": 2}
    fine, *refused = results(
        disk, ship, good, {**good, "count": 0}, {**good, "rush": 1}, {"count": 1}, {**good, "count": True}
    )
    assert fine == '{"city":"北京","year":2027,"count":2,"json":"a"}'
    for result, name in zip(refused, ("count", "rush", "parcel", "count"), strict=True):
        assert result.startswith(f"Error: Bad arguments for ship. {name}:")


@pytest.mark.parametrize(
    ("value", "text"), [('"a"\n', '"a"\n'), (None, "null"), (Address(city="x"), '{"city":"x"}'), (1j, "1j")]
)
def test_any_result_becomes_text(disk, value, text):
    assert results(disk, tool(lambda: value, name="get"), {}) == [text]


@pytest.mark.parametrize("how", ["plainly", "in layers", "with a schema"])
def test_the_model_cannot_change_what_partial_has_fixed(disk, how):
    def balance(account: str, currency: str, bank: str = ""):
        """Give a balance."""
        return f"{account} in {currency}"

    schema = {"properties": {"account": {}, "currency": {}}, "required": ["account", "currency"]}
    mine = functools.partial(tool(balance, schema=schema) if how == "with a schema" else balance, account="mine")
    if how == "in layers":
        mine = functools.partial(tool(mine, idempotent=True), bank="ours")
    shown = Run("job", store=disk, tools=[mine]).tool_schemas("anthropic")[0]
    assert shown["description"] == "Give a balance." and "account" not in str(shown)
    allowed, refused = results(disk, mine, {"currency": "EUR"}, {"currency": "EUR", "account": "theirs"})
    assert allowed == "mine in EUR" and "account: Extra inputs" in refused


def needs_a_store(store: Run): ...


def yields():
    yield


@pytest.mark.parametrize(
    ("tools", "error"),
    [
        ([ship, ship], "Two tools"),
        ([lambda: 1], "name"),
        ([needs_a_store], "no JSON schema"),
        ([yields], "yield"),
        (["x"], "function"),
        ([{"name": "x"}], "schema="),
        ([tool(ship, schema={"type": "thing"})], "no JSON schema"),
        ([tool(ship, schema={"properties": {"other": {}}})], "other"),
        ([tool(ship, parallel=True)], "only if it is idempotent"),
    ],
)
def test_a_faulty_tool_is_refused_before_anything_is_stored(disk, tools, error):
    with pytest.raises(SettingsError, match=error), Run("job", store=disk, tools=tools):
        pass
    assert not disk.path.exists()


def test_a_pattern_that_python_cannot_read_does_not_stop_the_call(disk):
    schema = {"properties": {"name": {"pattern": r"^\p{L}+$"}, "code": {"pattern": "^[0-9]+$"}}}
    greet = tool(lambda name, code: name, name="greet", schema=schema)
    fine, refused = results(disk, greet, {"name": "李", "code": "1"}, {"name": "李", "code": "x"})
    assert fine == "李" and "does not match" in refused


SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


@pytest.mark.parametrize(
    "marks",
    [
        {"name": "box", "description": "Pack.", "schema": SCHEMA},
        {"schema": {"name": "box", "description": "Pack.", "input_schema": SCHEMA}},
        {"schema": {"type": "function", "function": {"name": "box", "description": "Pack.", "parameters": SCHEMA}}},
    ],
)
def test_a_tool_may_be_a_schema_with_a_function(disk, marks):
    box = tool(lambda count: count * 2, **marks)
    described = Run("job", store=disk, tools=[box]).tool_schemas("anthropic")[0]
    assert described == {"name": "box", "description": "Pack.", "input_schema": SCHEMA}
    fine, *refused = results(disk, box, {"count": 2}, {"count": "2"}, {}, {"count": 2, "rush": 1})
    assert fine == "4" and all(each.startswith("Error: Bad arguments for box.") for each in refused)
