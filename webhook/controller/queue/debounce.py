"""Detects bursts of arriving pods. Nobody borrows during one, so that workloads that come together compete fairly."""

QUIET_SECONDS = 0.2
BURST_PODS = 3
QUIET_SECONDS_IN_BURST = 0.5
"""This is longer, because controllers create pods in batches with gaps between them."""
LONGEST_SECONDS = 2.5


class BurstDebouncer:
    def __init__(self) -> None:
        self.pods = 0
        """How many pods have arrived in the current burst. It is 0 between bursts."""
        self._began = self._last_arrival = 0.0

    def goes_on(self, arrivals: int, moment: float) -> bool:
        """Count the `arrivals` since the last call, and return whether a burst is still going on."""
        if arrivals:
            self._began = self._began if self.pods else moment
            self._last_arrival = moment
            self.pods += arrivals
        quiet = QUIET_SECONDS if self.pods < BURST_PODS else QUIET_SECONDS_IN_BURST
        if moment - self._last_arrival >= quiet or moment - self._began >= LONGEST_SECONDS:
            self.pods = 0
        return self.pods > 0
