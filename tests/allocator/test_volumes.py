"""Verdicts and reasons for pods with volumes. test_recorded_rules.py compares the nodes with the scheduler's."""

from dataclasses import replace

import pytest

from tests.allocator.rule_replay import feasible_nodes
from tests.support.builders import node, pod
from tests.support.scheduling import (
    HOST,
    NO_PROVISIONER,
    ZONE,
    bound,
    bound_claim,
    csi_driver,
    csi_node,
    ephemeral,
    mounts,
    node_driver,
    on_nodes,
    persistent_volume,
    storage_capacity,
    storage_class,
    volume_attachment,
    volume_claim,
)
from webhook.allocator.fit import fit
from webhook.allocator.peer_filter import affinity_domains
from webhook.allocator.requirements import requirements_of
from webhook.allocator.volume_binding import volume_node_selectors
from webhook.allocator.volume_claims import awaits_provisioning
from webhook.allocator.whatif import place, reinstate, unplace, vacate
from webhook.cluster.listings import listing_of
from webhook.cluster.state import ClusterState
from webhook.model.errors import FieldError
from webhook.model.pods.pod import read_pod
from webhook.model.storage.index import STORAGE_READERS

NODES = [node(name, gpus=1, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")]
LISTED = [listing_of(kind, True) for kind in STORAGE_READERS]
USER = pod(gpus=1, volumes=mounts("data"))
SCRATCH = pod(gpus=1, volumes=[ephemeral()])
LOCAL = storage_class(provisioner=NO_PROVISIONER)
ON_A1 = on_nodes(HOST, "a1")
SELECTED = volume_claim(annotations={"volume.kubernetes.io/selected-node": "a1"})
FULL = pod(name="other", gpus=1, nodeName="a1")
DATA = 'PersistentVolumeClaim "data"'


def prepared(objects, wish=USER, listed=LISTED):
    cluster = ClusterState.of([*NODES, *listed, *objects])
    return requirements_of(read_pod(wish), cluster), cluster


def limits(count):
    return [csi_node(name, node_driver(limit=count)) for name in ("a1", "a2", "b1")]


def with_uid(obj):
    return obj | {"metadata": obj["metadata"] | {"uid": "uid"}}


CASES = {
    "a missing claim": ([], USER, "unknown", [f"{DATA} does not exist"]),
    "an unbound claim": (
        [storage_class(mode="Immediate"), volume_claim()],
        USER,
        "unknown",
        [f"{DATA} is not bound yet"],
    ),
    "a misspelled class": (
        [volume_claim()],
        USER,
        "unknown",
        [f'{DATA} is not bound, and StorageClass "disk" does not exist'],
    ),
    "no volume to match": (
        [LOCAL, volume_claim()],
        USER,
        "unknown",
        [f'{DATA} matches no available PersistentVolume of StorageClass "disk"'],
    ),
    "no capacity": (
        [storage_class(), csi_driver(), storage_capacity("small", {}, capacity="1Gi"), volume_claim()],
        USER,
        "unknown",
        [f'{DATA} needs 10Gi, for which StorageClass "disk" reports no capacity'],
    ),
    "a volume on a full node": (
        [*bound_claim(where=ON_A1), FULL],
        USER,
        "busy",
        [
            "1 node: the pod needs 1 gpu.intel.com/i915, and the most that any has free is 0",
            f'2 nodes: {DATA} has the volume "pv-data", which is in another zone or on another node',
        ],
    ),
    "a volume in a zone without nodes": (
        bound_claim(labels={ZONE: "c"}),
        USER,
        "never",
        [f'3 nodes: {DATA} has the volume "pv-data", which is in another zone or on another node'],
    ),
    "a class for another zone": (
        [storage_class(zones=["c"])],
        SCRATCH,
        "never",
        ['3 nodes: ephemeral volume "scratch" is of StorageClass "disk", whose allowedTopologies do not include it'],
    ),
    "a claim for one pod": (
        [*bound_claim(modes=["ReadWriteOncePod"]), pod(name="other", nodeName="a1", volumes=mounts("data"))],
        USER,
        "busy",
        [f"3 nodes: {DATA} is ReadWriteOncePod, and another pod uses it"],
    ),
    "a template does not wait for its ephemeral claim": ([storage_class(mode="Immediate")], SCRATCH, "fits", []),
    "unless nothing could bind it": (
        [],
        SCRATCH,
        "unknown",
        ['ephemeral volume "scratch" names StorageClass "disk", which does not exist'],
    ),
    "a pod does wait for it": (
        [storage_class(), with_uid(SCRATCH)],
        with_uid(SCRATCH),
        "unknown",
        ['PersistentVolumeClaim "pod-scratch" does not exist'],
    ),
    "a nodeName goes round the rules": ([], pod(volumes=mounts("data"), nodeName="a1"), "fits", []),
}


@pytest.mark.parametrize(("objects", "wish", "verdict", "reasons"), CASES.values(), ids=list(CASES))
def test_verdicts(objects, wish, verdict, reasons):
    result = fit(*prepared(objects, wish))
    assert (result.verdict, result.reasons(True)) == (verdict, reasons)
    assert result.cause == ("volume" if verdict == "unknown" else "")


UNLISTED = {
    "claims": [],
    "volumes, for a bound claim": bound_claim(where=on_nodes(ZONE, "c"))[1:],
    "volumes, for a claim to match": [LOCAL, volume_claim()],
    "classes": [volume_claim()],
    "capacities": [storage_class(), csi_driver(), volume_claim()],
}


@pytest.mark.parametrize("objects", UNLISTED.values(), ids=list(UNLISTED))
def test_a_kind_that_was_not_listed_leaves_its_rule_unchecked(objects):
    assert [fit(*prepared(objects, listed=listed)).verdict for listed in ([], LISTED)] == ["fits", "unknown"]


def test_requirements_see_a_claim_that_is_bound_later():
    requirements, cluster = prepared([storage_class(), volume_claim()])
    assert (feasible_nodes(requirements, cluster), awaits_provisioning(requirements, cluster)) == (
        ["a1", "a2", "b1"],
        True,
    )
    for obj in bound_claim(where=on_nodes(ZONE, "b")):
        cluster.apply(obj)
    assert (feasible_nodes(requirements, cluster), awaits_provisioning(requirements, cluster)) == (["b1"], False)


REACH = {
    "a zonal driver": ([storage_class(), *limits(None)], "ReadWriteOnce", ["a1", "a2"], [ZONE]),
    "a driver without topology": (
        [storage_class(), csi_node("a1", node_driver(keys=()))],
        "ReadWriteOnce",
        ["a1", "a2", "b1"],
        [],
    ),
    "another provisioner": ([storage_class()], "ReadWriteOnce", ["a1"], []),
    "another provisioner, for many nodes": ([storage_class()], "ReadWriteMany", ["a1", "a2", "b1"], []),
    "a volume made in advance": (
        [LOCAL, persistent_volume("here", ON_A1), persistent_volume("there", on_nodes(HOST, "b1"))],
        "ReadWriteOnce",
        ["a1"],
        [],
    ),
}


@pytest.mark.parametrize(("objects", "mode", "nodes", "domains"), REACH.values(), ids=list(REACH))
def test_the_first_user_of_a_claim_decides_where_the_others_go(objects, mode, nodes, domains):
    first, cluster = prepared([*objects, volume_claim(modes=[mode])], pod(volumes=mounts("data")))
    second, fork = replace(first, key="team-a/second"), cluster.availability.fork()
    before, on_a1 = feasible_nodes(first, cluster), fit(first, cluster, among=cluster.nodes.named(["a1"]))
    assert affinity_domains(first, fork) == domains
    for requirements in (first, second):
        place(requirements, on_a1, fork)
    unplace(first, on_a1, fork)
    assert feasible_nodes(first, cluster, fork) == nodes
    unplace(second, on_a1, fork)
    assert feasible_nodes(first, cluster, fork) == before


def test_each_copy_of_a_template_takes_a_volume_of_its_own():
    volumes = [persistent_volume(f"pv-{index}", ON_A1) for index in range(2)]
    template, cluster = prepared([LOCAL, *volumes], pod(volumes=[ephemeral()]))
    fork, verdicts = cluster.availability.fork(), []
    for index in range(3):
        found = fit(requirements := replace(template, key=f"team-a/pod#{index}"), cluster, availability=fork)
        verdicts.append(found.verdict)
        if found.node:
            place(requirements, found, fork)
    assert verdicts == ["fits", "fits", "busy"]


def test_a_pod_that_leaves_gives_back_its_attachment():
    other = pod(name="other", nodeName="a1", volumes=mounts("old"))
    objects = [*limits(1), *bound_claim(where=ON_A1), *bound_claim("old"), volume_attachment("pv-old", "a1"), other]
    requirements, cluster = prepared(objects)
    fork = cluster.availability.fork()
    vacated = vacate(cluster.pods["team-a/other"], cluster, fork)
    assert fit(requirements, cluster, availability=fork).node == "a1"
    reinstate(vacated, fork)
    assert fit(requirements, cluster, availability=fork).verdict == "busy"


SELECTORS = {
    "affinity and zone": (bound_claim(where=on_nodes(HOST, "a1", "b1"), labels={ZONE: "a"}), ["a1"]),
    "allowed topologies": ([storage_class(zones=["b"]), volume_claim()], ["b1"]),
    "a selected node": ([storage_class(), SELECTED], ["a1"]),
    "volumes made in advance": ([LOCAL, volume_claim(), persistent_volume("pv", on_nodes(ZONE, "a"))], ["a1", "a2"]),
    "a volume that any node reaches": (bound_claim(), ["a1", "a2", "b1"]),
}


@pytest.mark.parametrize(("objects", "nodes"), SELECTORS.values(), ids=list(SELECTORS))
def test_node_selectors_say_what_the_volumes_require(objects, nodes):
    requirements, cluster = prepared(objects)
    selectors, known = volume_node_selectors(requirements, cluster), cluster.nodes.by_name
    assert [name for name in known if all(each.accepts(name, known[name].labels) for each in selectors)] == nodes


BAD = {
    "spec.resources.requests.storage": volume_claim(size="big"),
    "spec.capacity.storage": persistent_volume("pv", size="-1"),
    "spec.volumes[0].ephemeral.volumeClaimTemplate.spec.resources.requests.storage": pod(volumes=[ephemeral(size="x")]),
    "spec.volumes[0].persistentVolumeClaim": pod(volumes=[{"name": "v", "persistentVolumeClaim": "data"}]),
    "spec.drivers[0].allocatable.count": csi_node("a1", node_driver(limit="many")),
    "maximumVolumeSize": storage_capacity("c", {}, maximumVolumeSize="big"),
    "spec.claimRef.name": bound(volume_claim(name=["data"]), persistent_volume("pv"))[0],
}


@pytest.mark.parametrize(("field", "obj"), BAD.items(), ids=list(BAD))
def test_bad_input_names_its_field(field, obj):
    with pytest.raises(FieldError) as raised:
        ClusterState.of([obj])
    assert str(raised.value).startswith(f"{field}: ")


def test_volumes_past_the_limit_are_left_unchecked():
    names = [f"c{index}" for index in range(256)]
    claims = [obj for name in names for obj in bound_claim(name)]
    assert fit(*prepared(claims, pod(volumes=mounts(*names, "missing")))).verdict == "fits"
