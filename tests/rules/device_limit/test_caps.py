import pytest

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
    namespace,
    node,
    pod,
    policy,
    request,
    resource_slice,
    sidecar,
    subrequest,
    template,
    workload,
)
from tests.support.offline import check, codes, context_of
from webhook.model.budget import Budget
from webhook.model.pods.pod import read_pod
from webhook.policy.device_limit import DeviceLimit
from webhook.rules.count import count_pod

H100 = f'{attribute("productName")} == "H100"'
CLUSTER = [
    device_class(NVIDIA, extendedResourceName="example.com/gpu"),
    device_class(INTEL),
    device_class("nic.example.com"),
    device_class("alias", f'device.driver == "{INTEL}"'),
    device_class("anything", "true"),
    device_class("gpu.amd.com"),
    node("h100"),
    resource_slice("h100", gpus(8, productName="H100")),
    resource_slice("h100", gpus(2), driver="nic.example.com"),
    node("l4"),
    resource_slice("l4", gpus(2, productName="L4")),
    node("intel"),
    resource_slice("intel", gpus(4), driver=INTEL),
]


def asks(*requests):
    return [claim(*requests), pod(claims=["claim"])]


COUNTS = {
    "no devices": ([pod()], 0),
    "containers add up": ([pod(container("a", 1), container("b", 2))], 3),
    "the largest init container wins": ([pod(gpus=1, init=[container("a", 3), container("b", 2)])], 3),
    "sidecars add to containers": ([pod(gpus=1, init=[sidecar(gpus=1)])], 2),
    "an init container adds to sidecars before it": ([pod(init=[sidecar(gpus=1), container("a", 2)])], 3),
    "but not to those after it": ([pod(init=[container("a", 2), sidecar(gpus=1)])], 2),
    "overhead adds": ([pod(gpus=1, overhead={I915: "1"})], 2),
    "i915 and xe add up": ([pod(container(gpus=1, limits={"gpu.intel.com/xe": 1}))], 2),
    "1k is a thousand": ([pod(gpus="1k")], 1000),
    "1e30 does not overflow": ([pod(gpus="1e30")], 2**63 - 1),
    "millicores and tiles are not devices": (
        [pod(container(limits={"gpu.intel.com/millicores": 500, "gpu.intel.com/tiles": 2}))],
        0,
    ),
    "NVIDIA's network cards are not GPUs": ([pod(container(limits={"nvidia.com/hostdev": 2}))], 0),
    "MIG resources are": ([pod(container(limits={"nvidia.com/mig-1g.5gb": 2}))], 2),
    "a class's extended resource": ([pod(container(limits={"example.com/gpu": 2}))], 2),
    "a class's implicit resource, rounded up": (
        [pod(container(limits={f"deviceclass.resource.kubernetes.io/{INTEL}": "1500m"}))],
        2,
    ),
    "claims, templates and resources add up": (
        [claim(), template(request(count=2)), pod(gpus=1, claims=["claim"], templates=["template"])],
        4,
    ),
    "one claim named twice counts once": (
        [claim(), pod(resourceClaims=[{"name": n, "resourceClaimName": "claim"} for n in "ab"])],
        1,
    ),
    "one template named twice counts twice": (
        [template(), pod(resourceClaims=[{"name": n, "resourceClaimTemplateName": "template"} for n in "ab"])],
        2,
    ),
    "the costliest alternative": (asks(first_available(subrequest("a"), subrequest("b", count=3))), 3),
    "once allocated, what it got": (
        [
            allocated(
                claim(first_available(subrequest("a"), subrequest("b", count=3))), "l4", "gpu-0", request="gpu/a"
            ),
            pod(claims=["claim"]),
        ],
        1,
    ),
    "All is the most that one node gives": (asks(request(count="All")), 8),
    "All, narrowed": (asks(request(count="All", where=f"!({H100})")), 2),
    "All of what is not published is 32": (asks(request(device_class="gpu.amd.com", count="All")), 32),
    "an alias class": (asks(request(device_class="alias", count=2)), 2),
    "a class that does not exist yet": (asks(request(device_class="later", count=2)), 2),
    "a network card": (asks(request(device_class="nic.example.com", count=2)), 0),
    "a network card that is not published": (asks(request(device_class="nic.example.com", where="false")), 0),
    "a claim that does not exist yet": ([pod(claims=["claim"])], 0),
}


def counted(objects, devices=None):
    context = context_of([policy("DeviceLimit", devices=devices)], [*CLUSTER, *objects[:-1]])
    scope = context.scope(context.policies.of(DeviceLimit)[0].spec.devices)
    return count_pod(read_pod(objects[-1]), scope, Budget(100_000))


@pytest.mark.parametrize(("objects", "devices"), COUNTS.values(), ids=list(COUNTS))
def test_the_one_count(objects, devices):
    assert counted(objects).devices == devices


SCOPES = {
    "a resource glob": ({"resources": ["gpu.intel.com/*"]}, [pod(gpus=2)], 2),
    "another resource": ({"resources": ["gpu.intel.com/xe"]}, [pod(gpus=2)], 0),
    "a resource takes in the class behind it": ({"resources": ["example.com/gpu"]}, asks(request()), 1),
    "a class takes in its alias": ({"deviceClasses": [INTEL]}, asks(request(device_class="alias")), 1),
    "a class leaves a wider one out": ({"deviceClasses": [INTEL]}, asks(request(device_class="anything")), 0),
    "unless the request narrows it": (
        {"deviceClasses": [INTEL]},
        asks(request(device_class="anything", where=f'device.driver == "{INTEL}"')),
        1,
    ),
    "a selector takes in what could get such a device": ({"selector": H100}, asks(request(device_class="anything")), 1),
    "but not what asks for another": ({"selector": H100}, asks(request(where=f"!({H100})")), 0),
    "nor another make": ({"selector": H100}, asks(request(device_class=INTEL)), 0),
    "nor what got another": ({"selector": H100}, [allocated(claim(), "l4", "gpu-0"), pod(claims=["claim"])], 0),
    "a misspelled selector counts the worst case": (
        {"selector": f'{attribute("prodct")} == "H100"'},
        asks(request()),
        1,
    ),
    "a selector takes in hardware that is scaled to zero": (
        {"selector": f'{attribute("productName")} == "B200"'},
        asks(request(where=f'{attribute("productName")} == "B200"')),
        1,
    ),
}


@pytest.mark.parametrize(("devices", "objects", "expected"), SCOPES.values(), ids=list(SCOPES))
def test_what_devices_takes_in(devices, objects, expected):
    assert counted(objects, devices).devices == expected


def test_weights_change_cards_but_not_devices():
    count = counted([pod(container(limits={"nvidia.com/mig-3g.20gb": 3}))], {"weights": {"nvidia.com/mig-3g*": 0.5}})
    assert (count.devices, count.cards) == (3, 1.5)


def visible(value):
    variable = {"name": "NVIDIA_VISIBLE_DEVICES"} | (value if isinstance(value, dict) else {"value": value})
    return [pod(container(gpus=1, resource="nvidia.com/gpu", env=[variable]))]


ADMIN = request(count=2, adminAccess=True)
TWO_REQUESTS = claim(request("a"), request("b"))
VERDICTS = {
    "at the cap": ({"maxPerPod": 2}, [pod(gpus=2)], []),
    "over it": ({"maxPerPod": 2}, [pod(gpus=3)], ["pod-cap"]),
    "0 forbids": ({"maxPerPod": 0}, [pod(gpus=1)], ["pod-cap"]),
    "0 leaves CPU pods alone": ({"maxPerPod": 0}, [pod()], []),
    "all problems at once": (
        {"maxPerPod": 2, "maxPerContainer": 1},
        [pod(container("a", 2), container("b", 2))],
        ["container-cap", "container-cap", "pod-cap"],
    ),
    "a container with a whole claim": (
        {"maxPerContainer": 1},
        [TWO_REQUESTS, pod(claims=["claim"])],
        ["container-cap"],
    ),
    "containers with one request each": (
        {"maxPerContainer": 1},
        [TWO_REQUESTS, pod(container("a", claims=["claim/a"]), container("b", claims=["claim/b"]), claims=["claim"])],
        [],
    ),
    "a claim alone": ({"maxPerPod": 1}, [TWO_REQUESTS], ["pod-cap"]),
    "a template alone": ({"maxPerContainer": 1}, [template(request(count=2))], ["container-cap"]),
    "admin access counts": ({"maxPerPod": 1}, asks(ADMIN), ["pod-cap"]),
    "admin access is exempt": ({"maxPerPod": 1, "adminAccess": "Exempt"}, asks(ADMIN), []),
    "admin access is denied": ({"adminAccess": "Deny"}, [claim(ADMIN)], ["admin-access"]),
    "Intel's monitoring is admin access": (
        {"adminAccess": "Deny", "devices": {"resources": [I915]}},
        [pod(container(limits={f"{I915}_monitoring": 1}))],
        ["admin-access"],
    ),
    "all visible devices": ({"maxPerPod": 1}, visible("all"), ["visible-devices"]),
    "visible devices from elsewhere": (
        {"maxPerPod": 1},
        visible({"valueFrom": {"configMapKeyRef": {"key": "a"}}}),
        ["visible-devices"],
    ),
    "no visible devices": ({"maxPerPod": 1}, visible("void"), []),
    "visible devices under an Intel cap": ({"maxPerPod": 1, "devices": {"resources": [I915]}}, visible("all"), []),
    "a system namespace": ({"maxPerPod": 0}, [pod(gpus=1, namespace="kube-system")], []),
    "a namespace glob": ({"maxPerPod": 0, "match": {"namespaces": ["team-*"]}}, [pod(gpus=1)], ["pod-cap"]),
    "another namespace": ({"maxPerPod": 0, "match": {"namespaces": ["ml-*"]}}, [pod(gpus=1)], []),
    "namespace labels": (
        {"maxPerPod": 0, "match": {"namespaceSelector": {"matchLabels": {"tier": "shared"}}}},
        [namespace(labels={"tier": "shared"}), pod(gpus=1)],
        ["pod-cap"],
    ),
    "a workload by its template's labels": (
        {"maxPerPod": 0, "match": {"selector": {"matchExpressions": [{"key": "team", "operator": "Exists"}]}}},
        [workload("CronJob", pod(gpus=1, labels={"team": "a"}))],
        ["pod-cap"],
    ),
    "a condition on a workload's pod": (
        {"maxPerPod": 0, "match": {"condition": "object.spec.priority < 1000"}},
        [workload("Job", pod(gpus=1))],
        ["pod-cap"],
    ),
    "a condition that does not hold": (
        {"maxPerPod": 0, "match": {"condition": "object.spec.priority < 1000"}},
        [pod(gpus=1, priority=2000)],
        [],
    ),
    "a condition that fails caps a pod": (
        {"maxPerPod": 0, "match": {"condition": "object.spec.nothing"}},
        [pod(gpus=1)],
        ["pod-cap"],
    ),
    "an exclusion that fails does too": (
        {"maxPerPod": 0, "exclude": [{"condition": "object.spec.nothing"}]},
        [pod(gpus=1)],
        ["pod-cap"],
    ),
    "a pod's condition spares a claim": (
        {"maxPerPod": 0, "match": {"condition": "object.spec.priority < 1000"}},
        [claim()],
        [],
    ),
    "an exclusion in force": (
        {"maxPerPod": 0, "exclude": [{"namespaces": ["team-a"], "until": "2027-02-01T00:00:00Z"}]},
        [pod(gpus=1)],
        [],
    ),
    "an exclusion that ended": (
        {"maxPerPod": 0, "exclude": [{"namespaces": ["team-a"], "until": "2027-01-01T00:00:00Z"}]},
        [pod(gpus=1)],
        ["pod-cap"],
    ),
}


@pytest.mark.parametrize(("spec", "objects", "expected"), VERDICTS.values(), ids=list(VERDICTS))
def test_verdicts(spec, objects, expected):
    assert codes(check([policy("DeviceLimit", **spec)], *objects, cluster=CLUSTER)) == expected


def generated_for(owner, *requests):
    made = claim(*requests, name="made", annotations={"resource.kubernetes.io/pod-claim-name": "template"})
    made["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": owner, "controller": True}]
    return made


LATE = {
    "a claim that tips its pod over": ([pod(gpus=1, claims=["claim"])], claim(), ["pod-cap"]),
    "a template that does": ([pod(gpus=1, templates=["template"])], template(), ["pod-cap"]),
    "the last of several claims": ([claim(name="first"), pod(claims=["first", "claim"])], claim(), ["pod-cap"]),
    "a claim that fits its pod": ([pod(claims=["claim"])], claim(), []),
    "a finished pod counts nothing": ([pod(gpus=1, claims=["claim"]) | {"status": {"phase": "Failed"}}], claim(), []),
    "a generated claim stands in for its template": (
        [template(), pod(templates=["template"])],
        generated_for("pod"),
        [],
    ),
    "and is excluded with its pod": (
        [pod(templates=["template"], labels={"vip": "yes"})],
        generated_for("pod", request(count=2)),
        [],
    ),
    "as is a claim for an excluded pod": ([pod(claims=["claim"], labels={"vip": "yes"})], claim(request(count=2)), []),
    "the scheduler's claim does not count again": (
        [pod(container(limits={"example.com/gpu": 1}))],
        generated_for("pod")
        | {
            "metadata": generated_for("pod")["metadata"]
            | {"annotations": {"resource.kubernetes.io/extended-resource-claim": "true"}}
        },
        [],
    ),
}


@pytest.mark.parametrize(("existing", "arrival", "expected"), LATE.values(), ids=list(LATE))
def test_a_late_arrival_is_checked_against_its_pods(existing, arrival, expected):
    cap = policy("DeviceLimit", maxPerPod=1, exclude=[{"selector": {"matchLabels": {"vip": "yes"}}}])
    assert codes(check([cap], arrival, cluster=[*CLUSTER, *existing])) == expected


def test_a_refusal_names_the_policy_both_numbers_and_the_way_out():
    result = check([policy("DeviceLimit", "research", maxPerContainer=4)], pod(container("train", gpus=8)))
    assert result.decision.message == (
        'DeviceLimit "research": [container-cap] container "train" asks for 8 devices, maxPerContainer is 4 '
        "(ask for fewer, or split the work across pods)"
    )


@pytest.mark.parametrize(("mode", "warned", "audited"), [("Warn", 1, 0), ("Audit", 0, 1)])
def test_other_modes_admit(mode, warned, audited):
    decision = check([policy("DeviceLimit", mode=mode, maxPerPod=1)], pod(gpus=2)).decision
    assert (decision.allowed, len(decision.warnings), len(decision.audited)) == (True, warned, audited)


@pytest.mark.parametrize("resource", ["gpu.intel.com/i915_monitoring", "gpu.intel.com/monitoring"])
def test_monitoring_resources_go_with_the_devices_that_they_open(resource):
    deny = policy("DeviceLimit", adminAccess="Deny", devices={"resources": [I915]})
    assert codes(check([deny], pod(container(gpus=1, resource=resource)))) == ["admin-access"]


def test_one_spent_budget_does_not_change_what_later_pods_count():
    nic = device_class(
        "fast-nic", 'device.driver == "nic.example.com" && 1 < 2', extendedResourceName="example.com/nic"
    )
    context = context_of([policy("DeviceLimit", maxPerPod=0)], [*CLUSTER, nic])
    scope = context.scope(context.policies.of(DeviceLimit)[0].spec.devices)
    asking = read_pod(pod(container(gpus=1, resource="example.com/nic")))
    assert [count_pod(asking, scope, Budget(steps)).devices for steps in (0, 100_000)] == [0, 0]
