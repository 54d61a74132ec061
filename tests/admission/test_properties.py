"""What must hold for any mix of policies and objects."""

import asyncio
import base64
import json

import jsonpatch
from aiohttp.test_utils import RawTestServer, TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.builders import (
    I915,
    INTEL,
    NVIDIA,
    allocated,
    attribute,
    claim,
    container,
    device_class,
    first_available,
    gpus,
    node,
    pod,
    policy,
    request,
    resource_slice,
    selectors,
    sidecar,
    subrequest,
    template,
    workload,
)
from tests.support.offline import NOW, check, context_of, gpuwarden, review, write
from webhook.admission.decide import mutate
from webhook.admission.offline import prepare
from webhook.admission.review import review_of
from webhook.cache.cache import ClusterCache
from webhook.cache.policy_sources import PolicyFiles
from webhook.cluster.state import ClusterState
from webhook.server.app import Routes

CLUSTER = [
    device_class(NVIDIA),
    device_class(INTEL),
    node("h100", labels={"pool": "training"}),
    resource_slice("h100", gpus(4, productName="H100", nvlink=True)),
    node("l4", gpus=2),
    resource_slice("l4", gpus(2, productName="L4")),
    resource_slice("l4", gpus(1), driver=INTEL),
    allocated(claim(name="busy"), "l4", "gpu-0"),
    claim(request(count=2), name="two"),
    template(name="one"),
]

classes = st.sampled_from([NVIDIA, NVIDIA, INTEL, "missing"])
expressions = st.sampled_from(
    [f'{attribute("productName")} == "{name}"' for name in ("H100", "L4", "T4")] + [attribute("nvlink")]
)
asks = {"device_class": classes, "count": st.sampled_from([None, 2, 5, "All"]), "where": st.none() | expressions}
a_request = st.builds(request, **asks) | st.builds(first_available, st.builds(subrequest, st.just("own"), **asks))
requests = st.lists(a_request, min_size=1, max_size=2).map(
    lambda found: [each | {"name": f"r{i}"} for i, each in enumerate(found)]
)
claims = requests.map(lambda found: claim(*found))
pods = st.builds(
    pod,
    st.builds(container, gpus=st.integers(0, 3), resource=st.sampled_from([I915, "nvidia.com/gpu"])),
    namespace=st.sampled_from(["team-a", "team-b", "kube-system"]),
    init=st.lists(st.builds(sidecar, gpus=st.integers(0, 1)), max_size=1),
    claims=st.sampled_from([[], ["two"], ["absent"]]),
    templates=st.sampled_from([[], ["one"]]),
)
objects = (
    claims
    | requests.map(lambda found: template(*found))
    | pods
    | st.builds(workload, st.sampled_from(["Job", "DaemonSet"]), pods)
)

modes = st.sampled_from(["Enforce", "Enforce", "Warn", "Audit"])
overrides = st.fixed_dictionaries(
    {}, optional={"deviceClassName": classes, "count": st.integers(1, 3), "selectors": expressions.map(selectors)}
)


def alternatives(prefix, least):
    return st.lists(overrides, min_size=least, max_size=5).map(
        lambda found: [each | {"name": f"{prefix}{i}"} for i, each in enumerate(found)]
    )


def policies_of(kind, **fields):
    return st.builds(policy, st.just(kind), mode=modes, **fields)


defaults = policies_of("ClaimDefaults", prefer=alternatives("p", 0), fallback=alternatives("f", 1))
limits = policies_of("DeviceLimit", maxPerPod=st.integers(0, 4), maxPerContainer=st.integers(1, 3))
capacity_checks = policies_of("CapacityCheck", whenBusy=st.sampled_from(["Deny", "Warn"]))
shares = policies_of(
    "FairShare", match=st.just({"namespaces": ["team-a"]}), quotas=st.just([{"name": "gpu", "nominal": 3}])
)
reservations = st.builds(
    lambda mode, against: policy(
        "Reservation",
        mode=mode,
        start="2099-01-01T03:00:00Z",
        duration="1h",
        perPod={"devices": 4},
        holdAgainst=against,
        **{"for": {"namespaces": ["team-b"]}},
    ),
    modes,
    st.sampled_from(["DevicePods", "AllPods"]),
)
policy_sets = st.tuples(defaults, limits, capacity_checks, st.none() | shares, st.none() | reservations).map(
    lambda found: list(filter(None, found))
)


@settings(max_examples=200)
@given(policy_sets, claims | pods)
def test_mutating_twice_changes_nothing_more(policies, obj):
    context = context_of(policies, CLUSTER)
    first = mutate(review_of(review(obj)["request"]), context, NOW)
    once = jsonpatch.apply_patch(obj, first.patch)
    assert once == (first.mutated or obj)
    assert mutate(review_of(review(once)["request"]), context, NOW).patch == []


@settings(max_examples=200)
@given(defaults, limits, claims)
def test_a_default_never_breaks_a_working_claim(rewrite, limit, obj):
    guards = [limit, policy("CapacityCheck", whenBusy="Deny")]
    before = check(guards, obj, pod(claims=["claim"]), cluster=CLUSTER).decision
    after = check([*guards, rewrite], obj, pod(claims=["claim"]), cluster=CLUSTER).decision
    assert after.allowed or not before.allowed


@settings(max_examples=100)
@given(policy_sets, objects)
def test_check_agrees_with_serve(tmp_path_factory, policies, obj):
    folder = tmp_path_factory.mktemp("agree")
    policy_file = write(folder / "policies.yaml", *policies)
    run = gpuwarden(
        "check",
        "-o",
        "json",
        "-p",
        policy_file,
        "-c",
        write(folder / "cluster.yaml", *CLUSTER),
        write(folder / "object.yaml", obj),
    )
    (checked,) = json.loads(run.stdout)
    stored, verdict, warnings = asyncio.run(served(policy_file, obj))
    assert (checked["allowed"], checked["warnings"], checked["object"]) == (verdict["allowed"], warnings, stored)
    assert all(each["message"] in verdict["status"]["message"] for each in checked["violations"])
    assert run.exit_code == (not verdict["allowed"])


async def served(policy_file, obj):
    world = ClusterCache(PolicyFiles([policy_file]), ClusterState.of(CLUSTER))
    _, _, obj = prepare(obj, world.cluster, "default")
    async with TestClient(RawTestServer(Routes(world).handle)) as client:
        mutation = (await (await client.post("/mutate", json=review(obj))).json())["response"]
        obj = jsonpatch.apply_patch(obj, json.loads(base64.b64decode(mutation.get("patch", "W10="))))
        verdict = (await (await client.post("/validate", json=review(obj))).json())["response"]
    return obj, verdict, mutation.get("warnings", []) + verdict.get("warnings", [])
