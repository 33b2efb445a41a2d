"""A run's append-only journal. Its progress changes only after the store has confirmed a write."""

import time
import uuid
from collections.abc import Sequence

from contextkeel.errors import StoreError
from contextkeel.events import logger
from contextkeel.jsonio import Json
from contextkeel.runs.progress import Progress
from contextkeel.runs.records import Records
from contextkeel.stores import DurableStore, RunBusy, RunTakenOver, Writer
from contextkeel.stores.base import FORMAT, digest

_GAP = {"kind": "gap"}


class Reading:
    """A journal as it stood at one moment."""

    def __init__(self, records: Sequence[bytes], doubted: int = 0) -> None:
        self.progress = Progress()
        self.revision = len(records)
        self.updated = 0.0
        self.ends_damaged = False
        self._records = Records()
        for index, record in enumerate(records):
            entries = self._records.decode(record)
            if self.ends_damaged and (not entries or entries[0]["kind"] != "gap"):
                raise StoreError(f"Record {index - 1} of run {self.progress.id!r} is damaged, and others follow it.")
            self.ends_damaged = entries is None
            self._apply(entries or [_GAP], doubted=index < doubted)
        if self.ends_damaged:
            logger.warning("The last record of run %r is damaged. It stands at the one before.", self.progress.id)

    def _apply(self, entries: list[Json], *, doubted: bool = False) -> None:
        self.updated = entries[0].get("at", self.updated)
        for entry in entries:
            self.progress.apply(entry, doubted=doubted)


def tenants_of_runs(store: DurableStore) -> list[str | None]:
    """One for each run. None where its first record names none, as those of older versions do."""
    openings = (Records().decode(record) for record in store.first_records())
    return [entries[0].get("tenant") if entries else None for entries in openings]


def claim(store: DurableStore, tenant: str, id: str) -> Writer:
    try:
        return store.claim(tenant, digest(id))
    except RunBusy as error:
        raise RunBusy(f"Run {id!r} can have one writer, and {error}.") from None


class Journal(Reading):
    """A journal that this process owns until `close`."""

    def __init__(self, store: DurableStore, tenant: str, id: str) -> None:
        self._writer = claim(store, tenant, id)
        self.failure: BaseException | None = None
        try:
            super().__init__(store.read(tenant, digest(id)), self._writer.doubted)
            opening = {"kind": "open", "format": FORMAT, "id": id, "tenant": tenant, "nonce": uuid.uuid4().hex}
            if entries := [_GAP] * self.ends_damaged + [opening] * (not self.progress.id):
                self.write(*entries)
        except BaseException:
            self.close()
            raise

    def write(self, first: Json, *others: Json) -> None:
        """All of the entries or none. After a failure nobody knows which, so only a fresh reading may write on."""
        self.require_sound()
        record, entries = self._records.encode([{**first, "at": int(time.time())}, *others])
        try:
            self._writer.append(self.revision, record)
            self.revision += 1
            self._apply(entries)
        except BaseException as error:
            self.failure = error
            if isinstance(error, StoreError) and not isinstance(error, RunTakenOver):
                raise self._failed() from error
            raise

    def require_sound(self) -> None:
        if self.failure:
            raise RunTakenOver() if isinstance(self.failure, RunTakenOver) else self._failed()

    def close(self) -> None:
        self._writer.release()

    def _failed(self) -> StoreError:
        return StoreError(
            f"Run {self.progress.id!r} could not be saved past {self.progress.summary()}. "
            f"Open it again to resume. {str(self.failure) or type(self.failure).__name__}"
        )
