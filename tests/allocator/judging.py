"""`fit` on manifests."""

from tests.support import builders as build
from webhook.allocator.attempt import EXTENDED_RESOURCES
from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of
from webhook.cluster.state import ClusterState
from webhook.model.pods.pod import read_pod


def judge(pod, cluster, **options):
    """The fit, and its devices as (claim, request, driver, pool, device)."""
    requirements = requirements_of(read_pod(pod), cluster)
    result = fit(requirements, cluster, **options)
    names = {claim.key: claim.name for claim in requirements.claims}
    return result, [
        (names.get(key, EXTENDED_RESOURCES), device.request, *device.pool, device.device)
        for key, allocation in result.allocations.items()
        for device in allocation.allocated_devices
    ]


def ask(objects, wish, **options):
    """`wish` is a pod, or a claim for a pod to use. The class of NVIDIA's driver is installed."""
    cluster = ClusterState.of([build.device_class(), *objects])
    if wish["kind"] != "Pod":
        cluster.apply(wish)
        wish = build.pod(claims=[wish["metadata"]["name"]])
    return judge(wish, cluster, **options)


def only_on_1_34(result):
    """Whether later versions leave the pod pending, and 1.34 alone keeps the verdict from being `never` or `error`."""
    return any(reason.startswith("only Kubernetes 1.34") for reason in result.reasons(False)[:1])


def machine(name="node", devices=None, **fields):
    """A node and its one slice; by default, with two GPUs."""
    return [build.node(name), build.resource_slice(name, build.gpus(2) if devices is None else devices, **fields)]


def mig_machine(name="node", cards=1):
    parts = [build.mig_card(f"card-{index}") for index in range(cards)]
    return [build.node(name)] + [
        build.resource_slice(name, devices, name=f"{name}-{index}", counters=counters, slices=cards)
        for index, (devices, counters) in enumerate(parts)
    ]


def holding(*devices, node="node", **fields):
    """Another workload's claim on these devices."""
    return build.allocated(build.claim(name="-".join((node, *devices))), node, *devices, **fields)


def profile(name, count=1):
    return build.request(name.replace(".", "-"), count=count, where=f'{build.attribute("profile")} == "{name}"')


def matching(attribute, kind="matchAttribute", **fields):
    return {kind: f"{build.NVIDIA}/{attribute}", **fields}


def distinct(attribute, **fields):
    return matching(attribute, "distinctAttribute", **fields)
