"""Fresh random clusters, judged by `fit` and by a live kube-scheduler.

SCENARIOS=2000 FIRST_SEED=1000 pytest -s tests/e2e/test_differential.py
"""

import os
from collections import Counter

from tests.allocator.judging import judge, only_on_1_34
from tests.allocator.reference import Reference
from tests.allocator.scenarios import Scenario
from tests.support import builders as build
from tests.support.control_plane import ControlPlane, eventually
from webhook.cluster.state import ClusterState

SCENARIOS = int(os.environ.get("SCENARIOS", "60"))
FIRST_SEED = int(os.environ.get("FIRST_SEED", "0"))
PER_CLUSTER = 125
SCHEDULER_WORD = {"busy": "no-fit", "never": "no-fit", "Unschedulable": "no-fit", "SchedulerError": "error"}


def test_fit_agrees_with_the_scheduler(kube_bin):
    seeds = range(FIRST_SEED, FIRST_SEED + SCENARIOS)
    tally, wrong = Counter(), []
    for start in range(0, SCENARIOS, PER_CLUSTER):
        scenarios = [Scenario(seed, live=True) for seed in seeds[start : start + PER_CLUSTER]]
        cluster, pods, claims = schedule(scenarios)
        for scenario in scenarios:
            outcome = compare(scenario, cluster, pods[scenario.name], claims)
            tally[outcome] += 1
            if outcome.startswith("DISAGREE"):
                wrong.append((scenario.name, outcome, pods[scenario.name]["status"]["conditions"][0].get("message")))
                print(*wrong[-1])
        print(f"{tally.total()} scenarios: {dict(sorted(tally.items()))}", flush=True)
    assert wrong == []
    assert tally["agree: fits"] > SCENARIOS / 5 < tally["agree: no-fit"]


def schedule(scenarios):
    """The cluster as the API server returned it before any pod was judged, and the pods and claims afterwards."""
    with ControlPlane(scheduler=False, controllers=False) as plane:
        plane.create(build.namespace(labels={"resource.kubernetes.io/admin-access": "true"}))
        cluster = ClusterState()
        for obj in (obj for scenario in scenarios for obj in scenario.objects):
            stored = plane.create(obj)
            if obj["kind"] == "ResourceClaim" and "status" in obj:
                stored = plane.replace(stored | {"status": obj["status"]}, "status")
            cluster.apply(stored)
        # Started last, the scheduler has listed all of this by the time it judges its first pod.
        plane.start_scheduler()
        plane.create(build.pod(name="first", nodeSelector={"scenario": "none"}))
        eventually(lambda: verdict_of(plane.get("Pod", "first", build.NAMESPACE)), timeout=120)
        for scenario in scenarios:
            plane.create(scenario.pod)

        def judged():
            pods = {pod["metadata"]["name"]: pod for pod in plane.list("Pod")}
            return all(map(verdict_of, pods.values())) and pods

        pods = eventually(judged, timeout=300, interval=0.5)
        return cluster, pods, {claim["metadata"]["name"]: claim for claim in plane.list("ResourceClaim")}


def verdict_of(pod):
    if pod["spec"].get("nodeName"):
        return "fits"
    for condition in pod["status"].get("conditions", ()):
        # An error outside the filter, such as a write conflict while binding, is retried.
        if condition["reason"] == "Unschedulable" or "filter plugin" in condition["message"]:
            return SCHEDULER_WORD[condition["reason"]]
    return None


def compare(scenario, cluster, pod, claims):
    result, devices = judge(scenario.pod, cluster)
    reference = Reference(scenario.objects, scenario.pod)
    ours, theirs = SCHEDULER_WORD.get(result.verdict, result.verdict), verdict_of(pod)
    if ours == "fits" and (problem := reference.verify(result.node, devices)):
        return f"DISAGREE: our allocation breaks {problem}"
    if theirs == "fits" and result.verdict in ("never", "error"):
        return f"DISAGREE: it places a pod that we refuse as {result.verdict}"
    if only_on_1_34(result):
        return f"only 1.34 may place it, it says {theirs}"
    if ours == "unknown":
        return f"{'unknown' if scenario.is_unsettled(result) else 'DISAGREE: unknown'}, it says {theirs}"
    node, placed = pod["spec"].get("nodeName"), devices_of(scenario, pod, claims)
    if ours == theirs != "fits":
        return f"agree: {ours}"
    if ours == theirs:
        alone, devices = judge(scenario.pod, cluster, among=cluster.nodes.named([node]))
        if devices == placed or (
            alone.verdict == "fits" and order_is_open(scenario) and not reference.verify(node, placed)
        ):
            return "agree: fits"
    outcomes = reference.outcomes()
    exhaustive = "error" if "error" in outcomes.values() else "fits" if any(outcomes.values()) else "no-fit"
    difference = "other devices" if ours == theirs else f"we say {ours}, it says {theirs}"
    broken = node and Reference(scenario.objects, scenario.pod, as_1_34=True).verify(node, placed)
    if ours == exhaustive and (cause := known_cause(scenario, broken, {ours, theirs})):
        return f"{cause}: {difference}"
    print(f"{scenario.name}: on {node} it chose {placed}, which breaks {broken}; we chose {devices}")
    return f"DISAGREE: {difference}"


def devices_of(scenario, pod, claims):
    found = []
    names = [(ref["name"], ref["resourceClaimName"]) for ref in pod["spec"].get("resourceClaims", ())]
    if extended := pod["status"].get("extendedResourceClaimStatus"):
        names.append(("extended-resources", extended["resourceClaimName"]))
    for name, claim in names if pod["spec"].get("nodeName") else ():
        for result in claims[claim]["status"]["allocation"]["devices"]["results"]:
            request = result["request"] if name == claim else scenario.resource
            found.append((name, request, result["driver"], result["pool"], result["device"]))
    return found


def order_is_open(scenario):
    """1.34 visits the pools and slices of a node in no fixed order."""
    reference = Reference(scenario.objects, scenario.pod)
    return any(len({id(device.slice) for device in reference.devices_on(node)}) > 1 for node in scenario.of("Node"))


def known_cause(scenario, broken, verdicts):
    """What makes 1.34.3 depart from the API's documentation here. `broken` is the rule that its allocation breaks."""
    specs = [obj["spec"]["devices"] for obj in scenario.of("ResourceClaim") if "status" not in obj]
    requests = [request for spec in specs for request in spec["requests"]]
    constraints = [rule for spec in specs for rule in spec["constraints"]]
    devices = [device for obj in scenario.of("ResourceSlice") for device in obj["spec"]["devices"]]
    may_reject = constraints or scenario.of("DeviceTaintRule") or any("taints" in device for device in devices)
    distinct = any("distinctAttribute" in rule for rule in constraints)
    if scenario.half_published:
        return "1.34 allocates from half-published pools"
    if broken == "distinctAttribute":
        return "1.34.3 accepts equal values as distinct"
    if broken == "capacity" and "'All'" in repr(requests):
        return "1.34.3 overfills a shared device with All"
    if any(sub.get("allocationMode") == "All" for request in requests for sub in request.get("firstAvailable", ())[1:]):
        return "1.34.3 mishandles All in a later subrequest"
    if broken:
        return None
    if may_reject and any("consumesCounters" in device for device in devices):
        return "1.34.3 leaks counters"
    if "error" in verdicts and distinct:
        return "1.34.3 accepts equal values as distinct"
    return "device order decides" if "error" in verdicts and order_is_open(scenario) else None
