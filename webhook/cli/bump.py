"""`gpuwarden bump`."""

import asyncio
from datetime import UTC, datetime

import click

from webhook.adapters import marks
from webhook.adapters.table import WATCHED_KINDS
from webhook.cli import options
from webhook.cli.workload_names import pods_of_object, workload_argument
from webhook.kube.client import Api, ApiError, connect
from webhook.model.errors import InputError
from webhook.model.text import plural, timestamp
from webhook.workloads.names import WorkloadName


@click.command()
@workload_argument
@click.option("--undo", is_flag=True, help="Give it back its own place.")
@options.kubeconfig
def bump(workload: WorkloadName, undo: bool, kubeconfig: str | None) -> None:
    """Move a WORKLOAD, such as job/train, to the front of its whole tree. It passes no limit."""
    asyncio.run(_bump(workload, None if undo else timestamp(datetime.now(UTC)), kubeconfig))


async def _bump(workload: WorkloadName, value: str | None, kubeconfig: str | None) -> None:
    async with connect(kubeconfig) as api:
        try:
            targets = await _targets(api, workload)
            for kind, name in targets:
                await api.patch(kind, name, workload.namespace, {"metadata": {"annotations": {marks.BUMPED: value}}})
        except ApiError as error:
            raise InputError(f"cannot bump {workload}: {error}") from None
    through = "" if targets == [workload[:2]] else f" ({plural(len(targets), 'object')} annotated)"
    click.echo(f"{workload} {'bumped' if value else 'has its own place again'}{through}")


async def _targets(api: Api, workload: WorkloadName) -> list[tuple[str, str]]:
    """Return the kinds and names of the objects to annotate.

    The queue reads the topmost object that it follows, and for other kinds each pod.
    """
    if (stored := await api.get(workload.kind, workload.name, workload.namespace)) is None:
        raise InputError(f"there is no {workload} in namespace {workload.namespace}")
    if workload.kind != "Pod" and workload.kind not in WATCHED_KINDS:
        if not (pods := await pods_of_object(api, workload, stored)):
            raise InputError(f"{workload} has no pods, and the queue knows it only by those")
        return [("Pod", pod["metadata"]["name"]) for pod in pods]
    owners = (owner for owner in stored["metadata"].get("ownerReferences", ()) if owner.get("controller"))
    parent = next((owner for owner in owners if owner["kind"] in WATCHED_KINDS), None)
    if parent and workload.kind != "Pod":
        return await _targets(api, workload._replace(kind=parent["kind"], name=parent["name"]))
    return [(workload.kind, workload.name)]
