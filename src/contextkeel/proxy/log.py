"""The server's log: one line an event, and never a key."""

import logging
import traceback
from typing import TextIO

logger = logging.getLogger("contextkeel.proxy")


class _WithoutErrorText(logging.Formatter):
    """An exception's message may quote a header or a URL, so only its type and place are shown."""

    def format(self, record: logging.LogRecord) -> str:
        record.message, record.asctime = record.getMessage(), self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        line = self.formatMessage(record)
        if record.exc_info and (error := record.exc_info[1]):
            places = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
            line += f": {type(error).__name__} at {' < '.join(places[:-4:-1])}"
        return line


def log_to(stream: TextIO, *, shadow: bool) -> None:
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_WithoutErrorText("%(asctime)s %(levelname)s %(message).1000s"))
    logging.basicConfig(handlers=[handler])
    logger.setLevel(logging.INFO)
    # In shadow mode the library's own lines would tell of cuts that were never sent.
    logging.getLogger("contextkeel").setLevel(logging.ERROR if shadow else logging.INFO)
