import gzip
import subprocess
import sys

from cli.commands import EXAMPLES, errand, json_lines, save


def test_the_benchmark_scores_a_corpus_and_bills_notes(tmp_path):
    save(tmp_path, gzip.compress(json_lines([errand(steps=60).request]).encode()), "shop-1.jsonl.gz")
    command = [sys.executable, EXAMPLES.parent / "bench" / "retention.py", tmp_path, "--only"]
    out = subprocess.check_output([*command, "truncate", "record", "record + notes, tight"], text=True)
    (_, _, *columns), *rows = (line.rsplit(maxsplit=10) for line in out.partition("\n\n")[2].splitlines())
    truncate, record, notes = (dict(zip(columns, map(float, row[2:]), strict=True)) for row in rows if row[1] == "shop")
    assert (truncate["lost"], record["lost"], record["notes"], notes["over"]) == (100, 0, 0, 0)
    assert notes["notes"] > 0 and notes["cached"] > 50 and notes["total"] > record["total"]
