import subprocess
import sys
from pathlib import Path

TRIAL = Path(__file__).parents[2] / "bench" / "kills.py"


def trial(*options):
    return subprocess.run([sys.executable, TRIAL, *options], capture_output=True, text=True)


def test_no_effect_twice_none_unapproved_and_no_step_lost_on_any_store():
    result = trial("--kills", "8", "--server-every", "4")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_trial_catches_a_tool_that_is_wrongly_called_idempotent():
    result = trial("sqlite", "--kills", "300", "--control")
    assert result.returncode == 1 and "effect twice" in result.stdout, result.stdout + result.stderr
