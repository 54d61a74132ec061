"""Keeps the garbage collector from walking the whole cache, which would stall every request."""

import gc
from time import thread_time

LONGEST_COLLECTION_SECONDS = 0.001
_OLDEST_GENERATION = 2


def keep_collections_short() -> None:
    """Freeze what survives a slow full collection, so that it is never looked at again.

    The cache's records have no reference cycles, so counting references still frees them.
    """
    started = 0.0

    def observe(phase: str, info: dict[str, int]) -> None:
        nonlocal started
        if info["generation"] != _OLDEST_GENERATION:
            return
        if phase == "start":
            started = thread_time()
        elif thread_time() - started > LONGEST_COLLECTION_SECONDS:
            gc.freeze()

    gc.callbacks.append(observe)
    gc.set_threshold(700, 3, 3)
    gc.collect()
