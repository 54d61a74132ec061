"""Claims whose pods have left."""

from tests.support.builders import NAMESPACE, allocated, claim, pod
from tests.support.offline import NOW
from webhook.cluster.state import ClusterState
from webhook.model.pods.pod import read_pod
from webhook.workloads.unused_claims import UnusedClaims


def test_a_pod_may_leave_while_a_cycle_goes_through_the_claims():
    unused = UnusedClaims(ClusterState.of([allocated(claim(name=name), "node", name) for name in "abc"]))
    for name in "ab":
        unused.pod_left(read_pod(pod(claims=[name])))
    seen = set()
    for key in unused.about_to_be_freed(NOW):
        seen.add(key)
        unused.pod_left(read_pod(pod(claims=["c"])))
    assert seen == {f"{NAMESPACE}/a", f"{NAMESPACE}/b"}
    assert f"{NAMESPACE}/c" in unused.about_to_be_freed(NOW)
