"""`gpuwarden bump`."""

import asyncio
from datetime import UTC, datetime

import click

from webhook.adapters import marks
from webhook.adapters.stored import read_workload
from webhook.adapters.table import WATCHED_KINDS, watched_controllers
from webhook.cli import options
from webhook.cli.workload_names import pods_of_object, workload_argument
from webhook.kube.client import Api, ApiError, connect
from webhook.model.decoding import Json, decode
from webhook.model.errors import InputError
from webhook.model.namespaces.settings import Named
from webhook.model.pods.pod import read_pod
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
            targets = await _targets(api, workload, may_be_finished=value is None)
            for kind, name in targets:
                await api.patch(kind, name, workload.namespace, {"metadata": {"annotations": {marks.BUMPED: value}}})
        except ApiError as error:
            raise InputError(f"cannot bump {workload}: {error}") from None
    through = "" if targets == [workload[:2]] else f" ({plural(len(targets), 'object')} annotated)"
    click.echo(f"{workload} {'bumped' if value else 'has its own place again'}{through}")


async def _targets(api: Api, workload: WorkloadName, may_be_finished: bool = False) -> list[tuple[str, str]]:
    """Return the kinds and names of the objects to annotate.

    The queue reads the topmost object that it follows, and for other kinds each pod.
    """
    if (stored := await api.get(workload.kind, workload.name, workload.namespace)) is None:
        raise InputError(f"there is no {workload} in namespace {workload.namespace}")
    if not may_be_finished and _has_finished(workload.kind, stored):
        raise InputError(f"{workload} has finished")
    if workload.kind != "Pod" and workload.kind not in WATCHED_KINDS:
        if not (pods := await pods_of_object(api, workload, stored)):
            raise InputError(f"{workload} has no pods, and the queue knows it only by those")
        return [("Pod", pod["metadata"]["name"]) for pod in pods]
    if workload.kind != "Pod" and (parent := next(watched_controllers(decode(stored, Named).metadata), None)):
        kind, owner = parent
        return await _targets(api, workload._replace(kind=kind, name=owner.name), may_be_finished)
    return [(workload.kind, workload.name)]


def _has_finished(kind: str, stored: Json) -> bool:
    if kind == "Pod":
        return read_pod(stored).finished
    return kind in WATCHED_KINDS and read_workload(kind, stored).is_finished
