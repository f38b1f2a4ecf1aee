"""Tunes Python's garbage collector, for a process that is the harness's own."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def collect_garbage_less_often() -> None:
    """Importing torch and transformers leaves so many objects that searching them for garbage takes two seconds."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
