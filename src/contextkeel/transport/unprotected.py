"""One warning for each kind of request for a model's reply that we only pass on."""

from logging import Logger

from contextkeel.formats import unspoken_ending


class Unprotected:
    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self._warned: set[str] = set()

    def warn(self, what: str, remedy: str) -> None:
        if what not in self._warned:
            self._warned.add(what)
            self._logger.warning("requests %s pass through unprotected. %s", what, remedy)

    def warn_if_unspoken(self, method: str, path: str) -> None:
        if ending := unspoken_ending(method, path):
            self.warn(f"to …{ending}", "Use the server's Chat Completions, Responses or Messages route.")
