"""A Reservation whose window opens an hour after the tests' clock, and clusters for it."""

from datetime import timedelta

from msgspec.structs import replace

from tests.support.builders import I915, container, node, pod, policy
from tests.support.offline import NOW, context_of
from webhook.conflicts.reservation_risks import reservation_reports
from webhook.kinds.reading import read_policy
from webhook.manifests.guard_pod import guard_pod
from webhook.model.nodes.node import HOLD_KEY
from webhook.rules.reservation.guards import new_state

OWNER = "ml-prod"
MONITOR = container(gpus=1, resource=f"{I915}_monitoring")


def at(minutes):
    return NOW + timedelta(minutes=minutes)


def nightly(name="nightly", **spec):
    """Held from -60 minutes, and open from 60 to 120."""
    usual = {
        "schedule": "0 13 * * *",
        "leadTime": "2h",
        "duration": "1h",
        "perPod": {"devices": 8},
        "for": {"namespaces": [OWNER]},
    }
    return policy("Reservation", name, **usual | spec)


def nodes(names="abc", gpus=8, **fields):
    return [node(name, gpus=gpus, **fields) for name in names]


def restarting(name):
    """As a kubelet reports it until the device plugin is back."""
    return node(name, gpus="0")


def marked(name, value="nightly", gpus=8, **fields):
    """As the first release marked a held node."""
    return node(name, gpus=gpus, labels={HOLD_KEY: value}, **fields)


def guard(on, reservation=None, pods=1, namespace="gpuwarden", **state):
    state = replace(new_state(read_policy(reservation or nightly()), pods), **state)
    return guard_pod(f"guard-{on}", namespace, {"name": on, "uid": on}, state, [], "pause")


def running(on, gpus=1, since=-30, phase="Running", name=None, **fields):
    status = {"phase": phase, "startTime": at(since).isoformat()}
    return pod(name=name or f"on-{on}", gpus=gpus, nodeName=on, **fields) | {"status": status}


def report(reservation, cluster, minutes=0):
    (only,) = reservation_reports(context_of([reservation], cluster), at(minutes))
    return only


def whole_pool(name="maintenance", **spec):
    """Every node, for nobody unless `for` is given, at the times of `nightly`."""
    return nightly(name, **{"nodes": "All", "perPod": None, "for": None} | spec)
