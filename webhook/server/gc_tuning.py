"""Keeps the garbage collector from walking the whole cache, which would stall every request."""

import gc
import sys
from collections.abc import Callable
from time import thread_time

LONGEST_COLLECTION_SECONDS = 0.001
MOST_GROWTH = 2
"""How many times the number of objects may grow before the frozen ones are looked at again."""
_OLDEST_GENERATION = 2


class Freezer:
    """Freezes what survives a slow full collection, so that later collections leave it out.

    Counting references still frees a frozen object, unless it is in a reference cycle. So the cache's records, and what
    is made for each review, queue cycle or forecast, have none. In case some do pile up, everything is thawed for one
    collection whenever the number of objects has doubled.
    """

    def __init__(self) -> None:
        self.is_ready: Callable[[], bool] = lambda: False
        """Returns whether the cache has been filled. Growth until then is expected."""
        self._started, self._is_thawed, self._objects_in_use = 0.0, False, sys.getallocatedblocks()

    def install(self) -> None:
        gc.callbacks.append(self.observe)
        gc.set_threshold(700, 3, 3)
        gc.collect()

    def observe(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] != _OLDEST_GENERATION:
            return
        if phase == "start":
            self._started = thread_time()
        elif thread_time() - self._started > LONGEST_COLLECTION_SECONDS:
            objects = sys.getallocatedblocks()
            if self._is_thawed or not self.is_ready():
                self._objects_in_use = objects
            self._is_thawed = objects > MOST_GROWTH * self._objects_in_use
            if self._is_thawed:
                gc.unfreeze()
            else:
                gc.freeze()
