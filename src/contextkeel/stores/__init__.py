"""Where cuts, learned limits and runs are kept."""

from contextkeel.stores.base import DurableStore, Forgotten, RunBusy, RunTakenOver, Store, Writer
from contextkeel.stores.locations import default_store_path, open_store
from contextkeel.stores.memory import MemoryStore

__all__ = [
    "DurableStore",
    "Forgotten",
    "MemoryStore",
    "RunBusy",
    "RunTakenOver",
    "Store",
    "Writer",
    "default_store_path",
    "open_store",
]
