import subprocess
import sys

CHURN = """
import sys
from webhook.server import gc_tuning

gc_tuning.LONGEST_COLLECTION_SECONDS = 0
freezer = gc_tuning.Freezer()
freezer.install()
cache = [[number] for number in range(200_000)]
freezer.is_ready = lambda: True
at_first = most = sys.getallocatedblocks()
for _ in range(60):
    cycle = [[] for _ in range(50_000)]
    cycle.append(cycle)
    most = max(most, sys.getallocatedblocks())
print(most / at_first)
"""


def test_reference_cycles_that_were_frozen_do_not_pile_up_for_ever():
    """The cycles together are five times the cache. The collector's settings are global, hence the process."""
    growth = subprocess.run([sys.executable, "-c", CHURN], capture_output=True, text=True, check=True).stdout
    assert 1.5 < float(growth) < 3
