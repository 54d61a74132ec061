"""Policies that limit nothing, or name what is not there."""

import json

import pytest

from tests.support.builders import (
    I915,
    INTEL,
    NVIDIA,
    attribute,
    device_class,
    gpus,
    namespace,
    node,
    policy,
    resource_slice,
    selectors,
)
from tests.support.offline import NOW, check, context_of, gpuwarden, write
from webhook.rules.gaps.survey import MOST_GAPS, gaps_of

PRODUCT = "nvidia.com/gpu.product"
NAMESPACES = [namespace("vision", {"tier": "shared"}), namespace("nlp", {"tier": "own"})]
PLUGIN = node("plugin", 8, "nvidia.com/gpu", labels={PRODUCT: "NVIDIA-L4", "example.com/rack": "a"})
SLICE = resource_slice("dra", gpus(2, productName="H100"))
CLUSTER = [*NAMESPACES, PLUGIN, node("dra", labels={"pool": "dra"}), device_class(), SLICE]
H100 = f'{attribute("productName")} == "H100"'


def limit(**spec):
    return policy("DeviceLimit", maxPerPod=1, **spec)


def on(**devices):
    return limit(devices=devices)


def reservation(owner="vision", **spec):
    return policy("Reservation", schedule="0 3 * * *", duration="1h", **{"for": {"namespaces": [owner]}}, **spec)


def share(name="policy", **spec):
    return policy("FairShare", name, **{"quotas": [{"name": "gpu", "nominal": 1}]} | spec)


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def found(context):
    return [f"[{gap.code}] {gap}" for each in context.policies for gap in gaps_of(each, context, NOW)]


GAPS = {
    "namespace": (limit(match={"namespaces": ["nlp", "visoin"]}), "match.namespaces[1]", '"vision"?'),
    "short namespace": (limit(match={"namespaces": ["npl"]}), "unknown-namespace", '"nlp"?'),
    "pattern": (limit(match={"namespaces": ["team-*"]}), "unknown-namespace", 'matches "team-*"'),
    "exclusion": (limit(exclude=[{"namespaces": ["visoin"]}]), "exclude[0].namespaces[0]", '"vision"?'),
    "namespace label": (limit(match={"namespaceSelector": {"matchLabels": {"teir": "own"}}}), "teir", '"tier"?'),
    "its value": (limit(match={"namespaceSelector": {"matchLabels": {"tier": "shard"}}}), "tier=shard", '"shared"?'),
    "ruled out": (limit(match={"namespaceSelector": expression("tier", "NotIn", "shard")}), "tier=", '"shared"?'),
    "parts that never meet": (
        limit(match={"namespaces": ["nlp"], "namespaceSelector": {"matchLabels": {"tier": "shared"}}}),
        "spec.match:",
        "meets all of it",
    ),
    "exempt": (limit(match={"namespaces": ["kube-system"]}), "exempt-namespace", '"kube-system"'),
    "all excluded": (
        limit(match={"namespaces": ["n*"]}, exclude=[{"namespaces": ["nlp"]}]),
        "limits-nothing",
        "exempt",
    ),
    "empty exclusion": (limit(exclude=[{}]), "limits-nothing", "excludes everything"),
    "no limit": (policy("DeviceLimit", adminAccess="Exempt"), "limits-nothing", "maxRuntime"),
    "all allowed": (
        policy("CapacityCheck", whenNever="Allow", whenBusy="Allow", whenSelectorFails="Allow"),
        "limits-nothing",
        "all Allow",
    ),
    "no quota": (share(quotas=[], match={"namespaces": ["nlp"]}), "limits-nothing", "`quotas`"),
    "resource": (on(resources=["nvidia.com/gpus"]), "devices.resources[0]", '"nvidia.com/gpu"?'),
    "another vendor's": (on(resources=["nvidia.com/gpu", "amd.com/gpu"]), "unknown-resource", '"nvidia.com/gpu"?'),
    "not a device": (on(resources=["memory"]), "unknown-resource", '"memory"'),
    "never counted": (on(resources=["gpu.intel.com/tiles"]), "limits-nothing", "as a device"),
    "class as resource": (on(resources=[NVIDIA]), "unknown-resource", "deviceClasses"),
    "class": (on(deviceClasses=["gpu.nvidai.com"]), "unknown-class", f'"{NVIDIA}"?'),
    "weight": (on(weights={"nvidia.com/gpus": 2}), "devices.weights", '"nvidia.com/gpu"?'),
    "driver": (on(selector='device.driver == "gpu.nvidai.com"'), "unknown-device", f'"{NVIDIA}"?'),
    "one of two drivers": (on(selector=f'device.driver in ["{NVIDIA}", "gpu.nvida.com"]'), "selector", f'"{NVIDIA}"?'),
    "attribute": (on(selector=f'{attribute("productNam")} == "H100"'), "unknown-device", '/productName"?'),
    "attribute's value": (on(selector=f'{attribute("productName")} == "H10"'), "unknown-device", 'is "H100"'),
    "model": (on(nodeSelector={"matchLabels": {PRODUCT: "NVIDIA-L40"}}), "no-node-selected", '"NVIDIA-L4"?'),
    "labels of different nodes": (
        on(nodeSelector={"matchLabels": {"pool": "dra", "example.com/rack": "a"}}),
        "no-node-selected",
        "pool=dra,example.com/rack=a",
    ),
    "for": (reservation("visoin"), "spec.for.namespaces[0]", '"vision"?'),
    "held nodes": (reservation(nodeSelector={"matchLabels": {"pol": "dra"}}), "spec.nodeSelector", '"pool"?'),
    "protected": (share(protected={"namespaces": ["visoin"]}), "spec.protected", '"vision"?'),
    "quota": (
        share(quotas=[{"name": "gpu", "devices": {"resources": ["nvidia.com/gpus"]}}]),
        "quotas[0].devices.resources[0]",
        '"nvidia.com/gpu"?',
    ),
    "keepTogether": (
        policy("Placement", keepTogether=[{"key": "example.com/rakc"}]),
        "keepTogether[0].key",
        '"example.com/rack"?',
    ),
    "rewritten class": (
        policy("ClaimDefaults", requests={"deviceClassName": "gpu.nvidia.co"}, fallback=[{"name": "any"}]),
        "requests.deviceClassName",
        f'"{NVIDIA}"?',
    ),
    "fallback": (
        policy("ClaimDefaults", fallback=[{"name": "t4", "selectors": selectors(H100.replace("H100", "T4"))}]),
        "fallback[0].selectors[0]",
        'is "H100"',
    ),
}


@pytest.mark.parametrize(("manifest", "part", "ending"), GAPS.values(), ids=list(GAPS))
def test_a_gap_is_a_warning_with_the_nearest_name(manifest, part, ending):
    (text,) = found(context_of([manifest], CLUSTER))
    assert part in text
    assert text.endswith(ending)
    decision = check([], manifest | {"spec": manifest["spec"] | {"mode": "Audit"}}, cluster=CLUSTER).decision
    assert decision.allowed
    assert any(warning.endswith(text) for warning in decision.warnings)


SOUND = {
    "real names": limit(match={"namespaces": ["v*", "nlp"]}, devices={"resources": ["nvidia.com/*"], "selector": H100}),
    "runtime alone": policy("DeviceLimit", maxRuntime="1h"),
    "a cap of 0": policy("DeviceLimit", maxTotal=0),
    "an exclusion that has ended": limit(exclude=[{"namespaces": ["visoin"], "until": "2020-01-01T00:00:00Z"}]),
    "excluding what may come": limit(exclude=[{"namespaces": ["gpu-operator"]}]),
    "an exempt exclusion": limit(exclude=[{"namespaces": ["kube-system"]}]),
    "pod labels": limit(match={"selector": {"matchLabels": {"new": "label"}}}),
    "ruling out what is not there": on(nodeSelector=expression("example.org/spot", "DoesNotExist")),
    "variants of a product": on(nodeSelector=expression(PRODUCT, "In", "NVIDIA-L4", "NVIDIA-L4-SHARED")),
    "HAMi's amounts": on(resources=["nvidia.com/gpumem"], weights={"nvidia.com/gpumem": 1}),
    "a class as a resource": on(resources=[f"deviceclass.resource.kubernetes.io/{NVIDIA}"], weights={NVIDIA: 2}),
    "a UUID": on(selector=f'!has({attribute("uuid")}) || {attribute("uuid")} == "x"'),
}


@pytest.mark.parametrize("manifest", SOUND.values(), ids=list(SOUND))
def test_a_sound_policy_has_none(manifest):
    assert found(context_of([manifest], CLUSTER)) == []


def test_a_cap_may_name_both_routes_to_one_vendors_gpus():
    both = on(resources=[I915], deviceClasses=[INTEL], selector=f'device.driver == "{INTEL}"')
    assert found(context_of([both], [node(gpus=1)])) == []
    assert len(found(context_of([both], [PLUGIN]))) == 3


def test_a_selector_cannot_see_a_device_plugins_gpus():
    (text,) = found(context_of([on(selector=H100)], [PLUGIN, device_class()]))
    assert "cannot see a device plugin's" in text


def test_a_tree_may_be_applied_from_its_root():
    root, child = share("root", quotas=[]), share(parent="root")
    assert check([], root, cluster=CLUSTER).decision.warnings == []
    assert found(context_of([root, child], CLUSTER)) == []


def test_restarting_drivers_and_labellers_make_no_gap():
    named = on(resources=["nvidia.com/gpu"], selector=H100, nodeSelector={"matchLabels": {PRODUCT: "NVIDIA-L4"}})
    context = context_of([named], CLUSTER)
    context.cluster.remove("ResourceSlice", SLICE["metadata"]["name"])
    context.cluster.apply(node("plugin") | {"status": {"allocatable": {"nvidia.com/gpu": "0"}}})
    assert found(context) == []


@pytest.mark.parametrize(
    "signs",
    [
        [node(), device_class()],
        [
            node("a", labels={"nvidia.com/gpu.present": "true"}),
            node("b"),
            resource_slice("b", gpus(1, productName="T4")),
        ],
    ],
    ids=["its class", "a node's label"],
)
def test_a_driver_that_was_down_from_the_start_is_given_the_benefit_of_the_doubt(signs):
    assert found(context_of([on(selector=H100)], signs)) == []


def test_hardware_that_an_autoscaler_can_add_exists():
    spare = policy("CapacityCheck", scaledToZero=[{"node": PLUGIN, "resourceSlices": [SLICE]}])
    named = on(resources=["nvidia.com/gpu"], selector=H100, nodeSelector={"matchLabels": {PRODUCT: "NVIDIA-L4"}})
    assert len(found(context_of([named], [node()]))) == 3
    assert found(context_of([named, spare], [node()])) == []


def test_a_gap_closes_with_the_namespace_label():
    context = context_of([limit(match={"namespaceSelector": {"matchLabels": {"tier": "new"}}})], CLUSTER)
    assert found(context)
    context.cluster.apply(namespace("nlp", {"tier": "new"}))
    assert found(context) == []


def test_the_search_is_bounded_and_pauses_among_many_namespaces():
    wrong = limit(match={"namespaces": [f"taem-{index}" for index in range(1234, 1334)]})
    context, pauses = context_of([wrong], (namespace(f"team-{index}") for index in range(2000))), []
    gaps = gaps_of(next(iter(context.policies)), context, NOW, lambda: pauses.append(1))
    assert len(gaps) == MOST_GAPS
    assert gaps[0].problem.endswith('"team-1234"?')
    assert len(pauses) > 50


MISSPELLED = limit(match={"namespaces": ["visoin"]}, devices={"resources": ["nvidia.com/gpus"]})


@pytest.mark.parametrize("command", ["check", "audit"])
def test_commands_say_the_same_of_policy_files(tmp_path, command):
    flags = "-p", write(tmp_path / "p.yaml", MISSPELLED), "-c", write(tmp_path / "c.yaml", *CLUSTER)
    run = gpuwarden(command, *flags, *[write(tmp_path / "m.yaml", namespace("new"))] * (command == "check"))
    at_apply = check([], MISSPELLED, cluster=CLUSTER).decision.warnings
    assert (run.exit_code, len(at_apply)) == (0, 2)
    assert run.stderr.splitlines() == [f"warning: {text}" for text in at_apply]


def test_a_policy_among_the_manifests_is_warned_of_once(tmp_path):
    path = write(tmp_path / "p.yaml", MISSPELLED, namespace("visoin"))
    run = gpuwarden("check", "-o", "json", "-p", path, "-c", write(tmp_path / "c.yaml", *CLUSTER), path)
    assert run.stderr == ""
    (warning,) = json.loads(run.stdout)[0]["warnings"]
    assert "[unknown-resource]" in warning


def test_manifests_alone_do_not_say_what_a_cluster_lacks(tmp_path):
    policies = write(tmp_path / "p.yaml", MISSPELLED, policy("DeviceLimit", "empty"))
    (line,) = gpuwarden("check", "-p", policies, write(tmp_path / "m.yaml", *CLUSTER)).stderr.splitlines()
    assert '"empty": [limits-nothing]' in line


MISCOUNTED = {
    "no share says what cpu means": ({}, {}, '"cpu" counts GPUs; add `resource: cpu`'),
    "the parent does": ({"resource": "cpu"}, {}, ""),
    "both do": ({"resource": "cpu"}, {"resource": "cpu"}, ""),
    "they disagree": ({"resource": "cpu"}, {"resource": "memory"}, 'FairShare "root" gives'),
    "one means devices": ({"resource": "cpu"}, {"devices": {"resources": [I915]}}, 'FairShare "root" gives'),
    "the parent is yet to be applied": (None, {}, ""),
}


@pytest.mark.parametrize(("of_root", "of_child", "told"), MISCOUNTED.values(), ids=list(MISCOUNTED))
def test_a_quota_that_counts_something_else_than_it_seems_to(of_root, of_child, told):
    roots = [] if of_root is None else [policy("FairShare", "root", quotas=[{"name": "cpu", **of_root}])]
    context = context_of([*roots, policy("FairShare", "child", parent="root", quotas=[{"name": "cpu", **of_child}])])
    child = next(share for share in context.policies if share.name == "child")
    assert [told in gap.problem for gap in gaps_of(child, context, NOW)] == [True] * bool(told)


@pytest.mark.parametrize(("name", "gaps"), [("nvidia.com/gpus", 1), ("nvidia.com/gpu", 0), ("memory", 0)])
def test_a_requested_resource_that_no_node_offers(name, gaps):
    for manifest in (limit(maxPerDevice={name: 1}), share(quotas=[{"name": "other", "resource": name}])):
        assert ['mean "nvidia.com/gpu"' in text for text in found(context_of([manifest], CLUSTER))] == [True] * gaps
