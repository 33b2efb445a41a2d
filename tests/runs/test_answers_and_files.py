import base64
import dataclasses
import json
import random
from typing import Literal

import pytest
from pydantic import BaseModel, Field
from runs.scenes import Crash, calling, command, complete

from contextkeel import Attachment, Run, RunStopped, SettingsError, tool
from contextkeel.runs import RunError
from contextkeel.testing import Call, Provider, Reply

PNG = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(100_000)
PDF = b"%PDF-1.7" + random.Random(1).randbytes(5000)
PNG_64, PDF_64 = (base64.b64encode(data).decode() for data in (PNG, PDF))


class Line(BaseModel):
    title: str = "none"


class Verdict(BaseModel):
    kind: Literal["refund", "swap"]
    amount: int = Field(gt=0)
    lines: list[Line] | None = None


class Tree(BaseModel):
    children: list["Tree"]


class Counts(BaseModel):
    by_name: dict[str, int]


GOOD, BAD = '{"kind": "refund", "amount": 5}', '{"kind": "refund", "amount": -5}'


def test_an_answer_comes_as_the_model_class_also_when_resumed(disk, api):
    provider = Provider(replies=[BAD, f"```json\n{GOOD}\n```"])
    for _ in range(2):
        assert complete(disk, provider, api=api, response_format=Verdict) == Verdict(kind="refund", amount=5)
    first, second = provider.requests
    body = first.body
    wanted = (
        body["response_format"]["json_schema"]
        if api == "chat"
        else (body.get("text") or body["output_config"])["format"]
    )
    schema = wanted["schema"]
    assert schema["required"] == ["kind", "amount", "lines"] and wanted.get("strict", True)
    assert schema["additionalProperties"] is schema["$defs"]["Line"]["additionalProperties"] is False
    assert schema["properties"]["amount"].keys() == {"type", "title", "description"}
    assert "amount: Input should be greater than 0" in second.text and not provider.refused
    assert "-5}" not in command(disk.path, "show", "job")
    with pytest.raises(RunError, match="does not fit"):
        complete(disk, provider, api=api, response_format=Tree)


def test_an_answer_that_never_fits_is_not_kept(disk):
    with pytest.raises(RunStopped, match=r"did not fit response_format.*amount"):
        complete(disk, Provider(replies=[BAD, BAD]), response_format=Verdict)
    with pytest.raises(SettingsError, match="as response_format"):
        complete(disk, Provider(), text_format=Verdict)
    assert complete(disk, Provider(replies=[GOOD]), response_format=Verdict).amount == 5


def test_a_schema_that_a_provider_would_refuse_is_not_enforced(disk):
    provider = Provider(replies=['{"by_name": {"a": 1}}', '{"children": []}'])
    assert complete(disk, provider, response_format=Counts).by_name == {"a": 1}
    complete(disk, provider, api="anthropic", id="tree", system="Be brief.", response_format=Tree)
    chat, anthropic = (request.body for request in provider.requests)
    assert chat["response_format"]["json_schema"]["strict"] is False
    assert (
        "output_config" not in anthropic
        and anthropic["system"].startswith("Be brief.")
        and "children" in anthropic["system"]
    )


@dataclasses.dataclass
class Scan:
    page: bytes


class Shot(BaseModel):
    data: str


@pytest.mark.parametrize(
    "value",
    [
        PNG,
        PNG_64,
        Attachment(PNG, "照片.png"),
        Scan(PNG),
        Shot(data=PNG_64),
        {"order": 7, "photo": f"data:image/png;base64,{PNG_64}"},
        [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_64}}],
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_image_in_any_shape_is_sent_as_an_image(disk, value):
    provider = Provider(replies=[Call("look"), "Seen."])
    complete(disk, provider, [tool(lambda: value, name="look")])
    assert provider.requests[-1].tokens < 1500 and provider.requests[-1].raw.count(PNG_64.encode()) == 1


def test_files_outlast_a_crash_and_a_snapshot(disk, api, tmp_path):
    def crash():
        raise Crash

    tools = [tool(lambda: ["Both:", PNG, Attachment(PDF, "bill.pdf")], name="look"), crash]
    provider = Provider(replies=[Reply(calls=[Call("look"), Call("crash")]), "Seen."])
    with pytest.raises(Crash):
        complete(disk, provider, tools, api)
    command(disk.path, "export", "job", tmp_path / "job.json")
    command(disk.path, "import", tmp_path / "job.json")
    command(disk.path, "resolve", "job", "--result", "fine")
    assert complete(disk, provider, tools, api) == "Seen." and not provider.refused
    last = provider.requests[-1]
    assert 2 * 765 < last.tokens < 2200 and "bill.pdf" in last.text
    assert PNG_64.encode() in last.raw and PDF_64.encode() in last.raw


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Attachment("名,价\n".encode(), "a.csv"), "a.csv:\n名,价\n"),
        (Attachment(PNG[8:], "a.zip"), "[A file a.zip of 100000 bytes, of a kind that cannot be shown]"),
        ({"icon": PNG_64[:400]}, json.dumps({"icon": PNG_64[:400]}, separators=(",", ":"))),
        (PNG_64[:4000] + " is no image", PNG_64[:4000] + " is no image"),
    ],
    ids=["text", "binary", "short", "prose"],
)
def test_what_is_no_image_or_pdf_is_text(disk, value, text):
    with Run("job", store=disk, tools=[tool(lambda: value, name="get")]) as run:
        run.add("Go.", calling(("get", {})))
        assert [message["content"] for message in run.call_tools()] == [text]
