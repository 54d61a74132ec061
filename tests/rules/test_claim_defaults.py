import pytest

from tests.support.builders import (
    INTEL,
    NAMESPACE,
    NVIDIA,
    attribute,
    claim,
    device,
    device_class,
    first_available,
    gpus,
    mig_card,
    node,
    offered,
    pod,
    policy,
    request,
    resource_slice,
    selectors,
    subrequest,
    template,
)
from tests.support.kueue import INSTALLED, ITS_GATE
from tests.support.offline import check, codes


def product(name):
    return f'{attribute("productName")} == "{name}"'


def alternative(name, where=None, **fields):
    return {"name": name, **({"selectors": selectors(where)} if where else {}), **fields}


CLUSTER = [
    device_class(NVIDIA),
    device_class(INTEL),
    node("h100"),
    resource_slice("h100", gpus(8, productName="H100", nvlink=True)),
    node("l4"),
    resource_slice("l4", gpus(2, productName="L4")),
    node("intel"),
    resource_slice("intel", [device("card0")], driver=INTEL),
]
L4 = alternative("l4", product("L4"))
ANY_INTEL = alternative("intel", deviceClassName=INTEL, selectors=[])


def quota(device_class, hard, used=0):
    name = f"{device_class}.deviceclass.resource.k8s.io/devices"
    metadata = {"name": "quota", "namespace": NAMESPACE}
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": metadata,
        "spec": {"hard": {name: hard}},
        "status": {"used": {name: used}},
    }


def order(result):
    (first, *_) = result.obj["spec"]["devices"]["requests"]
    return [each["name"] for each in first.get("firstAvailable", ())]


def test_a_rewrite_keeps_everything_that_the_user_said():
    own = {
        "count": 2,
        "tolerations": [{"key": "slow", "operator": "Exists"}],
        "capacity": {"requests": {"memory": "1Gi"}},
    }
    extras = {
        "constraints": [{"requests": ["gpu"], "matchAttribute": f"{NVIDIA}/type"}],
        "config": [{"requests": ["gpu"], "opaque": {"driver": NVIDIA, "parameters": {}}}],
    }
    defaults = policy("ClaimDefaults", prefer=[alternative("h100", product("H100"))], fallback=[L4])
    result = check([defaults], claim(request(where="true", **own), **extras), cluster=CLUSTER)
    inherited = {"deviceClassName": NVIDIA, "allocationMode": "ExactCount", **own}
    assert result.obj["spec"]["devices"] == extras | {
        "requests": [
            first_available(
                {"name": "h100", "selectors": selectors("true", product("H100")), **inherited},
                {"name": "requested", "selectors": selectors("true"), **inherited},
                {"name": "l4", "selectors": selectors(product("L4")), **inherited},
            )
        ]
    }
    assert result.decision.warnings == [
        'ClaimDefaults "policy": [defaults-added] request "gpu" now tries h100, requested, l4, in that order'
    ]


CASES = {
    "a fallback": ({"fallback": [L4]}, claim(), [], ["requested", "l4"]),
    "another class": ({"fallback": [ANY_INTEL]}, claim(request(where=product("H100"))), [], ["requested", "intel"]),
    "admin access is left alone": ({"fallback": [L4]}, claim(request(adminAccess=True)), [], []),
    "so is the user's own list": ({"fallback": [L4]}, claim(first_available(subrequest("mine"))), [], ["mine"]),
    "and the scheduler's claim": (
        {"fallback": [L4]},
        claim(annotations={"resource.kubernetes.io/extended-resource-claim": "true"}),
        [],
        [],
    ),
    "and a claim with fields that are not known": ({"fallback": [L4]}, claim(request(novelty=1)), [], []),
    "requests for another class": ({"requests": {"deviceClassName": INTEL}, "fallback": [L4]}, claim(), [], []),
    "requests outside devices": ({"devices": {"deviceClasses": [INTEL]}, "fallback": [L4]}, claim(), [], []),
    "selecting only such devices": (
        {"requests": {"selecting": product("H100")}, "fallback": [L4]},
        claim(request(where=attribute("?nvlink.hasValue()"))),
        [],
        ["requested", "l4"],
    ),
    "selecting others too": ({"requests": {"selecting": product("H100")}, "fallback": [L4]}, claim(), [], []),
    "selecting nothing": (
        {"requests": {"selecting": product("H100")}, "fallback": [L4]},
        claim(request(where="false")),
        [],
        [],
    ),
    "at most eight": (
        {"fallback": [alternative(f"f{i}") for i in range(9)]},
        claim(),
        [],
        ["requested", *(f"f{i}" for i in range(7))],
    ),
    "a missing class": (
        {"fallback": [alternative("gone", deviceClassName="gone"), L4]},
        claim(),
        [],
        ["requested", "l4"],
    ),
    "a selector that fails on some device": ({"prefer": [alternative("linked", attribute("nvlink"))]}, claim(), [], []),
    "but not on those that the user selects": (
        {"prefer": [alternative("linked", attribute("nvlink"))]},
        claim(request(where=product("H100"))),
        [],
        ["linked", "requested"],
    ),
    "inherited selectors that fail on the other class": (
        {"fallback": [alternative("intel", deviceClassName=INTEL)]},
        claim(request(where=product("H100"))),
        [],
        [],
    ),
    "nothing goes before All": (
        {"prefer": [alternative("h100", product("H100"))], "fallback": [L4]},
        claim(request(count="All")),
        [],
        ["requested", "l4"],
    ),
    "a quota with no room": ({"fallback": [ANY_INTEL, L4]}, claim(), [quota(INTEL, 1, used=1)], ["requested", "l4"]),
    "a quota with room": ({"fallback": [ANY_INTEL]}, claim(), [quota(INTEL, 1)], ["requested", "intel"]),
    "a quota that a larger count would break": ({"fallback": [L4 | {"count": 2}]}, claim(), [quota(NVIDIA, 1)], []),
    "Warn changes nothing": ({"mode": "Warn", "fallback": [L4]}, claim(), [], []),
    "nor does Audit": ({"mode": "Audit", "fallback": [L4]}, claim(), [], []),
}


@pytest.mark.parametrize(("spec", "asked", "existing", "expected"), CASES.values(), ids=list(CASES))
def test_which_alternatives_are_added(spec, asked, existing, expected):
    assert order(check([policy("ClaimDefaults", **spec)], asked, cluster=[*CLUSTER, *existing])) == expected


CAPS = {
    "on the claim alone": ({"maxPerPod": 1}, []),
    "on a pod that already names it": ({"maxPerPod": 2}, [pod(gpus=1, claims=["claim"])]),
    "on pods that may come later": ({"maxPerPod": 1, "match": {"selector": {"matchLabels": {"size": "small"}}}}, []),
}


@pytest.mark.parametrize(("cap", "existing"), CAPS.values(), ids=list(CAPS))
def test_an_alternative_that_a_cap_would_refuse_is_skipped(cap, existing):
    policies = [policy("ClaimDefaults", fallback=[alternative("two", count=2), L4]), policy("DeviceLimit", **cap)]
    result = check(policies, claim(), cluster=[*CLUSTER, *existing])
    assert (order(result), codes(result)) == (["requested", "l4"], [])


def test_templates_are_left_alone_but_judged_with_their_defaults():
    policies = [policy("ClaimDefaults", fallback=[L4]), policy("CapacityCheck")]
    wish = template(request(where=product("B200")))
    result = check(policies, wish, cluster=CLUSTER)
    assert "exactly" in result.obj["spec"]["spec"]["devices"]["requests"][0]
    assert codes(result) == codes(check(policies, wish, pod(templates=["template"]), cluster=CLUSTER)) == []
    assert codes(check(policies[1:], wish, cluster=CLUSTER)) == ["never-fits"]


def test_a_pod_that_kueue_charges_gets_nothing_costlier():
    partitions, counters = mig_card("card")
    cluster = [*CLUSTER, node("a100"), resource_slice("a100", partitions, counters=counters), template()]
    profiles = {name: f'{attribute("?profile")}.orValue("") == "{name}"' for name in ("1g.5gb", "2g.10gb", "3g.20gb")}
    fallback = [
        alternative("smaller", profiles["1g.5gb"]),
        alternative("larger", profiles["3g.20gb"]),
        alternative("two", profiles["1g.5gb"], count=2),
        alternative("amount", capacity={"requests": {"memory": "1Gi"}}),
        alternative("tolerant", tolerations=[{"operator": "Exists"}]),
        ANY_INTEL,
    ]

    def tried(**spec):
        owner = pod(templates=["template"], **spec)
        owner["metadata"]["uid"] = "uid"
        generated = offered(claim(request(where=profiles["2g.10gb"])), owner)
        return order(
            check([policy("ClaimDefaults", fallback=fallback)], generated, cluster=[*cluster, INSTALLED, owner])
        )

    assert tried() == ["requested", *(each["name"] for each in fallback)]
    assert tried(schedulingGates=ITS_GATE) == ["requested", "smaller", "tolerant"]
