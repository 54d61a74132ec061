"""Each field of Kueue's is carried over or reported, and a bad one is named with its place."""

import copy
import json
import subprocess
import sys

import pytest
import yaml

from tests.support.builders import namespace, pod
from tests.support.gpu_models import GPU
from tests.support.kueue_queues import (
    cluster_queue,
    config_map,
    configuration,
    flavor,
    group,
    imported,
    kueue,
    local_queue,
    priority_class,
    team,
)
from tests.support.offline import gpuwarden, write
from webhook.model.errors import dotted

TOLERATION = {"key": "pool", "operator": "Equal", "value": "a100", "effect": "NoSchedule"}
WHOLE = [
    flavor("a100", tolerations=[TOLERATION], nodeTaints=[TOLERATION | {"operator": None}], topologyName="hall"),
    flavor("host", nodeLabels={}),
    kueue("Topology", "hall", levels=[{"nodeLabel": "example.com/block"}, {"nodeLabel": "example.com/rack"}]),
    kueue("Cohort", "lab", parentName="org", fairSharing={"weight": 2}, resourceGroups=[group(a100=(2, 1))]),
    *team(
        "vision",
        group(a100=(8, 4, "2")),
        group("memory", host="0.5Ti"),
        namespaceSelector={"matchExpressions": [{"key": "tier", "operator": "In", "values": ["ml", "hpc"]}]},
        fairSharing={"weight": "750m"},
        queueingStrategy="StrictFIFO",
        stopPolicy="Hold",
        preemption={"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
        flavorFungibility={"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
    ),
    priority_class("urgent", 1000, description="For deadlines"),
    configuration(fairSharing={}, waitForPodsReady={"timeout": "10m0s"}, integrations={"frameworks": ["batch/job"]}),
]
A100 = {"resources": [GPU], "nodeSelector": {"matchLabels": {"pool": "a100"}}}


def fields_in(value, path=()):
    yield path, value
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield from fields_in(member, (*path, key))


def edited(path, value):
    objects = parent = json.loads(json.dumps(WHOLE))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return objects


def test_a_set_up_with_an_equivalent_for_everything():
    result = imported(*WHOLE)
    assert (result.status, result.errors) == (0, "")
    assert [policy["metadata"]["name"] for policy in result.policies] == ["org", "lab", "vision", "topology-hall"]
    assert result.spec("org").items() >= {"groupTimeout": "10m", "priorityClasses": {"urgent": 1000}}.items()
    pool = {"name": "a100-gpu", "nominal": 2, "borrowingLimit": 1, "devices": A100}
    assert result.spec("lab") == {"parent": "org", "weight": 2, "quotas": [pool]}
    assert result.spec("vision") == {
        "parent": "lab",
        "weight": "0.75",
        "match": {"namespaces": ["vision"], "namespaceSelector": WHOLE[4]["spec"]["namespaceSelector"]},
        "quotas": [
            pool | {"nominal": 8, "borrowingLimit": 4, "lendingLimit": 2, "tolerations": [TOLERATION]},
            {"name": "memory", "resource": "memory", "nominal": "512Gi"},
        ],
        "reclaim": "Evict",
        "preempt": "LowerPriority",
        "queueingStrategy": "StrictFIFO",
        "stopPolicy": "Hold",
    }
    assert result.spec("topology-hall")["keepTogether"] == [{"key": "example.com/rack"}, {"key": "example.com/block"}]
    assert "# From the ClusterQueue vision." in result.text
    assert "For deadlines" in result.text


def test_the_output_depends_on_neither_order_nor_version_nor_what_a_server_adds():
    older = copy.deepcopy(WHOLE[:-1])
    for obj in older:
        obj |= {"apiVersion": "kueue.x-k8s.io/v1beta1", "status": {"conditions": []}}
        obj["metadata"] |= {"uid": "1", "finalizers": ["kueue.x-k8s.io/resource-in-use"]}
    older[4]["spec"]["cohort"] = older[4]["spec"].pop("cohortName")
    config = configuration("v1beta1", fairSharing={"enable": True})
    config["waitForPodsReady"] = {"enable": True, "timeout": "600s", "blockAdmission": False}
    assert imported(config_map(config), pod(), *reversed(older), older[0]) == imported(*WHOLE)


@pytest.mark.parametrize("path", [path for path, value in fields_in(WHOLE) if isinstance(value, dict)], ids=dotted)
def test_an_unknown_field_is_reported_wherever_it_is(path):
    result = imported(*edited((*path, "novel"), "x"))
    if path[-1] == "nodeLabels":  # Any key is a label there.
        assert "novel" in result.text or "nodeLabels" in result.errors
    else:
        assert result.status == 1
        assert [loss.partition(": ")[2] for loss in result.losses] == [dotted((*path[1:], "novel"))]


@pytest.mark.parametrize("value", [None, True, -1, "", "*\n#", [], [None], {}, {"": []}], ids=repr)
def test_no_value_of_any_field_gives_a_crash_or_policies_that_do_not_load(value):
    for path, _ in fields_in(WHOLE):
        if len(path) > 1:
            result = imported(*edited(path, value))
            assert result.status < 2 or (not result.text and result.errors.startswith("error: <stdin>:"))


def queue_with(**spec):
    return [flavor("a100"), *team("a", group(a100=1), **spec)]


def configured(version="v1beta2", **fields):
    return [*queue_with(), configuration(version, **fields)]


LOSSES = {
    "spec.admissionChecksStrategy": queue_with(admissionChecksStrategy={"admissionChecks": [{"name": "check"}]}),
    "spec.admissionScope.admissionMode": queue_with(admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
    "spec.concurrentAdmissionPolicy": queue_with(concurrentAdmissionPolicy={"migration": {}}),
    "spec.flavorFungibility.whenCanPreempt": queue_with(flavorFungibility={"whenCanPreempt": "MayStopSearch"}),
    "spec.preemption.reclaimWithinCohort": queue_with(preemption={"reclaimWithinCohort": "LowerPriority"}),
    "spec.preemption.withinClusterQueue": queue_with(preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"}),
    "spec.preemption.borrowWithinCohort.policy": queue_with(
        preemption={"borrowWithinCohort": {"policy": "LowerPriority"}}
    ),
    "spec.cohort": queue_with(cohort="the name in v1beta1"),
    "spec.resourceGroups[0].flavors[0].name": queue_with()[1:],
    "spec.resourceGroups": [flavor("host", nodeLabels={}), *team("a", group("cpu", host=1))],
    "spec.resourceGroups[1].flavors[0].name": [
        flavor("a100"),
        flavor("arm"),
        *team("a", group(a100=1), group("cpu", arm=1)),
    ],
    "spec.resourceGroups[1].flavors[0].resources[0]": [
        flavor("a100"),
        *team("a", group(a100=1), group("credits", a100=1)),
    ],
    "spec.nodeLabels": [*queue_with(), flavor("unused")],
    "spec.nodeTaints[0]": [flavor("a100", nodeTaints=[{"key": "spot", "effect": "NoSchedule"}]), *queue_with()[1:]],
    "spec.tolerations[0].tolerationSeconds": [
        flavor("a100", tolerations=[TOLERATION | {"tolerationSeconds": 0}]),
        *queue_with()[1:],
    ],
    "spec.topologyName": [flavor("a100", topologyName="absent"), *queue_with()[1:]],
    "spec.levels": [*queue_with(), WHOLE[2]],
    "spec.clusterQueue": [*queue_with(), local_queue("b", "absent")],
    "spec.stopPolicy": [*queue_with(), local_queue("b", "a", stopPolicy="Hold")],
    "spec.fairSharing.weight": [*queue_with(), local_queue("b", "a", fairSharing={"weight": 2})],
    "metadata.name": [*queue_with(), priority_class("default", 5)],
    "value": [priority_class("alone", 5)],
    "featureGates.PartialAdmission": configured(featureGates={"PartialAdmission": False}),
    "manageJobsWithoutQueueName": configured(manageJobsWithoutQueueName=True),
    "waitForPodsReady.blockAdmission": configured("v1beta1", waitForPodsReady={"enable": True}),
    "waitForPodsReady.recoveryTimeout": configured(waitForPodsReady={"timeout": "5m", "recoveryTimeout": "0s"}),
    "integrations.frameworks[1]": configured(integrations={"frameworks": ["ray.io/rayjob", "example.com/other"]}),
    "fairSharing": [*queue_with(preemption={"reclaimWithinCohort": "Any"}), configuration()],
    "gpuwarden works within one cluster": [*queue_with(), kueue("MultiKueueConfig", "all", clusters=["a"])],
    "gpuwarden does not know this kind": [*queue_with(), kueue("Novelty", "new")],
}


@pytest.mark.parametrize(("field", "objects"), LOSSES.items(), ids=list(LOSSES))
def test_what_has_no_equivalent_is_named(field, objects):
    result = imported(*objects)
    assert (result.status, [loss.partition(": ")[2] for loss in result.losses]) == (1, [field])


def test_it_never_evicts_more_than_kueue():
    spec = imported(*LOSSES["spec.preemption.reclaimWithinCohort"]).spec("a")
    assert "reclaim" not in spec


def test_a_stop_policy_that_all_local_queues_share_is_kept():
    stopped = [local_queue("a", "a", stopPolicy="Hold"), local_queue("b", "a", stopPolicy="HoldAndDrain")]
    result = imported(*queue_with()[:2], *stopped)
    assert (result.spec("a")["stopPolicy"], result.losses) == ("Hold", ["LocalQueue b/main: spec.stopPolicy"])


ERRORS = {
    'ClusterQueue a: spec.stopPolicy: "Pause" is not one of None, Hold, HoldAndDrain': [
        cluster_queue("a", stopPolicy="Pause")
    ],
    'resources[0].nominalQuota: "many" is not a quantity': [cluster_queue("a", group(a100="many"))],
    "resources[0].nominalQuota: is required": [cluster_queue("a", group(a100=None))],
    "resources[0].borrowingLimit: must not be negative": [cluster_queue("a", group(a100=(1, -1)))],
    'coveredResources[0]: "nvidia.com/*" is not a name': [cluster_queue("a", group("nvidia.com/*", a100=1))],
    "spec.nodeLabels.spot: must be text; put it in quotes": [flavor("spot", nodeLabels={"spot": True})],
    'metadata.namespace: "team-*" is not a name': [local_queue("team-*", "a")],
    "apiVersion: must be kueue.x-k8s.io/v1beta2 or": [kueue("ClusterQueue", "a", version="v1")],
    'did you mean "ClusterQueue"?': [kueue("clusterqueue", "a")],
    "value: must be a whole number of 32 bits": [priority_class("a", 1 << 31)],
    "ResourceFlavor a: differs from the one at <stdin>:1": [flavor("a"), flavor("a", nodeLabels={})],
    "spec.parentName: the parents form a cycle: a -> b -> a": [
        kueue("Cohort", "a", parentName="b"),
        kueue("Cohort", "b", parentName="a"),
    ],
    "controller_manager_config.yaml:4: Configuration: waitForPodsReady.timeout": [
        config_map(configuration(waitForPodsReady={"timeout": "soon"}))
    ],
    "no objects of Kueue's in <stdin>": [namespace()],
}


@pytest.mark.parametrize(("message", "objects"), ERRORS.items(), ids=list(ERRORS))
def test_bad_input_prints_no_policies(message, objects):
    result = imported(*objects)
    assert (result.status, result.text) == (2, "")
    assert message in result.errors


def test_a_report_has_the_file_and_line(tmp_path):
    path = tmp_path / "queues.yaml"
    write(path, *queue_with(stopPolcy="Hold"))
    line = path.read_text().splitlines().index("  stopPolcy: Hold") + 1
    errors = gpuwarden("import", "kueue", tmp_path).stderr
    assert errors.startswith(f"no equivalent: {path}:{line}: ClusterQueue a: spec.stopPolcy: ")
    assert errors.endswith('did you mean "stopPolicy"?\n')


@pytest.mark.parametrize("text", ["y", "no", "null", "1e3", "010", "0x1f", "1.0", "2027-01-01", "1e"])
def test_names_that_look_like_other_types_stay_text(text):
    objects = [flavor("f", nodeLabels={text: text}), *team(text, group(f=1)), priority_class(text, 1)]
    result = imported(*objects)
    assert result.spec(text)["match"] == {"namespaces": [text]}
    assert result.quota(text, "f-gpu")["devices"]["nodeSelector"] == {"matchLabels": {text: text}}
    assert list(yaml.safe_load_all(result.text)) == result.policies


def test_free_text_cannot_leave_a_comment_or_forge_a_line():
    text = "x\n---\nkind: DeviceLimit\r\u2028kind: a\x85b: \x1b[2J"
    objects = [*queue_with(**{text: 1}), priority_class("high", 1, description=text)]
    objects[0]["metadata"]["annotations"] = {text: ""}
    result = imported(*objects)
    assert [policy["kind"] for policy in result.policies] == ["FairShare", "FairShare", "Placement"]
    assert (len(result.errors.splitlines()), "\x1b" in result.text + result.errors) == (1, False)


def test_other_commands_do_not_load_the_importer():
    code = "import sys, webhook.cli.main, webhook.cli.check; sys.exit('webhook.kueue' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
