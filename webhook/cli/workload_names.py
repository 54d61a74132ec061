"""A workload on the command line, as kubectl writes it: `job/train -n team-a`."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from webhook.adapters.table import WORKLOAD_KINDS
from webhook.model.decoding import Json
from webhook.model.errors import InputError
from webhook.model.text import listed
from webhook.workloads.names import WorkloadName

if TYPE_CHECKING:
    from webhook.kube.client import Api

_SHORT_NAMES = {"po": "Pod", "deploy": "Deployment", "sts": "StatefulSet", "rs": "ReplicaSet", "lws": "LeaderWorkerSet"}


def workload_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Add WORKLOAD and `-n`, and pass both on as `workload`."""

    @click.argument("workload")
    @click.option(
        "-n", "workload_namespace", metavar="NAMESPACE", help="The workload's namespace. Default: as for kubectl."
    )
    @wraps(command)
    def joined(workload: str, workload_namespace: str | None, **flags: Any) -> None:
        if not (workload_namespace or flags.get("cluster")):
            from webhook.kube.credentials import context_namespace

            workload_namespace = context_namespace(flags["kubeconfig"])
        command(workload=read_workload_name(workload, workload_namespace or "default"), **flags)

    return joined


def read_workload_name(text: str, namespace: str) -> WorkloadName:
    """Parse `kind/name`. The kind may be singular, plural or short, with its API group or without."""
    written, _, name = text.partition("/")
    if not name or "/" in name:
        raise InputError(f'"{text}" is not like job/train or pod/notebook')
    word, _, group = written.lower().partition(".")
    for kind, row in WORKLOAD_KINDS.items():
        if word in (kind.lower(), (row.kind or kind).lower(), row.plural) and group in ("", row.group):
            return WorkloadName(kind, name, namespace)
    if kind_meant := "Pod" if word in ("pod", "pods") else _SHORT_NAMES.get(word):
        return WorkloadName(kind_meant, name, namespace)
    known = listed(("pod", "job", "deployment", "jobset", "pytorchjob", *map(str.lower, WORKLOAD_KINDS)), 5)
    raise InputError(f'"{written}" is not a kind of workload, such as {known}')


async def pods_of_object(api: "Api", workload: WorkloadName, stored: Json) -> list[Json]:
    """Return the pods of a workload that has a label selector, such as a Deployment."""
    if not (labels := (stored.get("spec", {}).get("selector") or {}).get("matchLabels")):
        raise InputError(f"the queue does not follow the kind {workload.kind}: name the Job or pod that it has made")
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    return [pod async for pod in api.list("Pod", workload.namespace, label_selector=selector)]
