import json
import shlex
import stat

import pytest
from runs.scenes import Bank, Crash, calling, command, complete
from typer.testing import CliRunner

from contextkeel import Keel, tool
from contextkeel.cli.runs import app
from contextkeel.errors import KeelError
from contextkeel.runs import Run, RunBusy, RunPaused
from contextkeel.testing import Call, Provider, Reply


def crashed(store, api="chat"):
    """Invoice 1 is paid, 2 is of unknown outcome, and 3 is untouched."""
    first, *others = (Call("pay", {"invoice": invoice}) for invoice in (1, 2, 3))
    bank, provider = Bank(after=[None, Crash]), Provider(replies=[first, Reply(calls=others), "All paid."])
    with pytest.raises(Crash):
        complete(store, provider, [bank.pay], api, system="Be brief.")
    return bank, provider


def test_list_show_resolve_and_delete(store, location, api):
    bank, provider = crashed(store, api)
    assert command(location, "list").splitlines()[1].split()[:5] == ["job", "outcome", "unknown", "2", "1"]
    assert command(location, "list", "--tenant", "acme") == "No runs.\n"
    shown = command(location, "show", "job")
    assert "result: paid 1" in shown and 'position 0, unknown: pay({"invoice":2})' in shown and bank.keys[1] in shown
    command(location, "resolve", "job", "--result", "receipt 22", "--instruction", "用中文回答")
    assert complete(store, provider, [bank.pay], api) == "All paid."
    text = provider.requests[-1].text
    assert bank.paid == [1, 2, 3] and text.index("receipt 22") < text.index("paid 3") < text.index("用中文回答")
    assert "Answer: All paid." in command(location, "show", "job")
    command(location, "delete", "job")
    with pytest.raises(KeelError, match="no run 'job'"):
        command(location, "resolve", "job", "--retry")
    assert command(location, "list") == "No runs.\n"


@pytest.mark.parametrize(
    ("words", "paid", "text"), [(["--retry"], [1, 2, 2, 3], "paid 2"), (["--failed", "No."], [1, 2, 3], "Error: No.")]
)
def test_a_person_may_order_a_retry_or_report_a_failure(disk, words, paid, text):
    bank, provider = crashed(disk)
    command(disk.path, "resolve", "job", *words)
    complete(disk, provider, [bank.pay])
    assert bank.paid == paid and text in provider.requests[-1].text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_export_edit_import_and_go_on(disk, tmp_path, api, encoding):
    (bank, provider), file = crashed(disk, api), tmp_path / "job.json"
    command(disk.path, "export", "job", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    snapshot = json.loads(file.read_text())
    snapshot["calls"][0].update(status="done", result="receipt 22")
    snapshot["messages"].append({"role": "user", "content": "别忘了收据"})
    snapshot.update(system="Be kind.", state={"by": "hand"})
    file.write_text(json.dumps(snapshot, ensure_ascii=False, indent=1), encoding, newline="\r\n")
    command(disk.path, "import", file)
    assert complete(disk, provider, [bank.pay], api, system="Be brief.") == "All paid."
    assert bank.paid == [1, 2, 3]
    assert all(text in provider.requests[-1].text for text in ("Be kind.", "receipt 22", "别忘了收据"))
    with pytest.raises(KeelError, match="has changed since"):
        command(disk.path, "import", file)
    command(disk.path, "import", file, "--force")
    with Run("job", store=disk) as run:
        assert (run.answer, run.state) == (None, {"by": "hand"})


def test_a_moved_run_keeps_its_key_and_allows_for_its_old_owner(disk, store, location, tmp_path):
    bank, provider = crashed(disk)
    command(disk.path, "export", "job", tmp_path / "job.json")
    command(location, "import", tmp_path / "job.json")
    bank.paid.remove(2)
    with pytest.raises(RunPaused, match="may still be running"):
        complete(store, provider, [bank.checked_pay])
    assert bank.keys[-1] == bank.keys[1]


def test_a_finished_run_stays_finished_until_it_gets_an_instruction(disk, tmp_path, api):
    provider, file = Provider(replies=["One.", "Two."]), tmp_path / "job.json"
    complete(disk, provider, api=api, prompt="odd \ud800")
    command(disk.path, "export", "job", file)
    command(disk.path, "import", file, "--id", "same")
    command(disk.path, "import", file, "--id", "more", "--instruction", "More.")
    assert [complete(disk, provider, api=api, id=id, prompt="odd \ud800") for id in ("same", "more")] == [
        "One.",
        "Two.",
    ]


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda snapshot: snapshot["messages"].pop(2), "would run again"),
        (lambda snapshot: snapshot.update(format=2), "Upgrade"),
        (lambda snapshot: snapshot.update(mesages=[]), "mesages"),
        (lambda snapshot: snapshot["calls"][0].update(status="ok"), r"calls\[0\].status"),
        (lambda snapshot: snapshot["messages"].append(7), "A message is"),
    ],
)
def test_a_bad_snapshot_changes_nothing(disk, tmp_path, spoil, error):
    crashed(disk)
    before = command(disk.path, "export", "job")
    spoil(snapshot := json.loads(before))
    (tmp_path / "job.json").write_text(json.dumps(snapshot))
    with pytest.raises(KeelError, match=error):
        command(disk.path, "import", tmp_path / "job.json")
    assert command(disk.path, "export", "job") == before


def test_an_open_run_can_be_read_but_not_changed_and_its_text_cannot_drive_the_terminal(disk):
    with Run("[red]job", store=disk) as run:
        run.add("\x1b[2J\ud800\nAnswer: forged")
        assert "user: \\x1b[2J\\ud800\n    Answer: forged" in command(disk.path, "show", run.id)
        assert "[red]job" in command(disk.path, "list")
        with pytest.raises(RunBusy):
            command(disk.path, "delete", run.id)
    with pytest.raises(KeelError, match="the store itself"):
        command(disk.path, "export", run.id, disk.path)


def test_a_missing_run_names_the_file_that_was_searched(tmp_path):
    with Keel(store=tmp_path / "runs.db").run("job") as run:
        run.add("Hello.")
    with pytest.raises(KeelError, match=r"no run 'jbo' in .*runs\.db"):
        command(str(tmp_path / "runs.db"), "show", "jbo")


def test_staff_see_what_waits_under_every_tenant_and_can_paste_the_command(location):
    refund = tool(lambda: "Refunded.", name="refund", needs_approval=True)
    for tenant in ("李明", "a*"):
        with Keel(store=location).run("case", tools=[refund], tenant=tenant) as run, pytest.raises(RunPaused):
            run.add("Refund me.", calling(("refund", {})))
            run.call_tools()
    hinted = CliRunner().invoke(app, ["list", "--store", str(location)])
    assert "2 more run(s)" in hinted.output and "--all-tenants" in hinted.output
    rows = [line.split()[:4] for line in command(location, "list", "--all-tenants").splitlines()[1:]]
    assert sorted(rows) == [[tenant, "case", "awaiting", "approval"] for tenant in ("a*", "李明")]
    suggested = shlex.split(command(location, "show", "case", "--tenant", "李明").split("`")[1])
    assert "Approved refund" in command(location, *suggested[2:], "--approve")
