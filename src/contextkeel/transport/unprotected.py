"""One warning for each kind of request for a model's reply that we only pass on."""

from logging import Logger

from contextkeel.formats import unspoken_ending

_MOST_WARNINGS = 100


class Unprotected:
    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self._warned: set[str] = set()

    def warn(self, what: str, remedy: str) -> None:
        if what not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(what)
            self._logger.warning("requests %s pass through unprotected. %s", what, remedy)

    def warn_if_unspoken(self, method: str, path: str, body: bytes = b"") -> None:
        if ending := unspoken_ending(method, path, body):
            self.warn(f"to …{ending}", "If the server offers one, use its route for Chat Completions.")
