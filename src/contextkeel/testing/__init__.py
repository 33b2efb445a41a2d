"""A strict simulated provider. It shares no logic with the rest of the package, so it can judge it."""

from contextkeel.testing.faults import Fault
from contextkeel.testing.judging import Verdict, judge, sign_thinking
from contextkeel.testing.provider import Provider
from contextkeel.testing.rules import FormatName, Rules
from contextkeel.testing.script import Call, Reply, Request

__all__ = ["Call", "Fault", "FormatName", "Provider", "Reply", "Request", "Rules", "Verdict", "judge", "sign_thinking"]
