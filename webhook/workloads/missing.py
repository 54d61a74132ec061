"""Builds the workload that stands for a group's lost members until their controller has created them again."""

from datetime import datetime

from webhook.model.budget import Budget, Pause
from webhook.model.decoding import Json
from webhook.model.nodes.node import HOSTNAME_LABEL
from webhook.model.pods.pod import read_stored_pod
from webhook.rules.context import STEPS_PER_STORED_POD, PolicyContext
from webhook.workloads.by_model import on_each_model
from webhook.workloads.groups import Run
from webhook.workloads.sizing import Sizer
from webhook.workloads.workload import Workload


def missing_members(run: Run, context: PolicyContext, now: datetime, pause: Pause) -> Workload:
    """Return a workload of pods like the one that was lost. They prefer its node, but are not pinned to it."""
    example = run.lost if run.lost and run.lost.packed else run.core[-1].pod
    manifest = example.as_object()
    manifest["metadata"] |= {"name": f"{example.name}#lost", "uid": "", "deletionTimestamp": None}
    manifest["status"] = {"nominatedNodeName": run.lost.node if run.lost else ""}
    unpin(manifest["spec"])
    pod, budget, sizer = read_stored_pod(manifest, pause), Budget(STEPS_PER_STORED_POD, pause), Sizer(context, now)
    members = sizer.size(pod, context.match_input_of(pod, budget), budget).times(run.missing)
    workload = Workload((members,), members.sort_key, stage="expected", peers=run.core, group_size=run.size)
    return on_each_model(workload, sizer.models)[0]


def unpin(spec: Json) -> None:
    """Remove from a bound pod's spec its node, and any pin that the queue may have added to keep it there."""
    spec["nodeName"] = ""
    (spec.get("nodeSelector") or {}).pop(HOSTNAME_LABEL, None)
    node_affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    for term in required.get("nodeSelectorTerms") or ():
        expressions = [
            expression
            for expression in term.get("matchExpressions") or ()
            if (expression["key"], expression["operator"]) != (HOSTNAME_LABEL, "In")
        ]
        term |= {
            "matchFields": [],
            "matchExpressions": expressions or [{"key": HOSTNAME_LABEL, "operator": "NotIn", "values": [""]}],
        }
