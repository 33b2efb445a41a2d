"""What every wire format must say of itself, a file for each side. The defaults are OpenAI's ways."""

from contextkeel.formats.base.addressing import Addressing
from contextkeel.formats.base.own_requests import FOREIGN_REASONING, VALID_ARGUMENTS, OwnRequests
from contextkeel.formats.base.replies import Replies
from contextkeel.formats.base.sdk_calls import SdkCalls

__all__ = ["FOREIGN_REASONING", "VALID_ARGUMENTS", "Format"]


class Format(Addressing, OwnRequests, SdkCalls, Replies):
    pass
