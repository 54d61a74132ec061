"""`gpuwarden cleanup`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

import click

from webhook.cli import options
from webhook.controller.leader import LEASE_NAME
from webhook.controller.queue import cleanup as queue
from webhook.controller.reservation import cleanup as holds
from webhook.kube.client import Api, connect
from webhook.kube.transport import ApiError
from webhook.model.decoding import Json
from webhook.model.errors import InputError
from webhook.model.pods.pod import QUEUE_GATE
from webhook.model.text import plural
from webhook.rules.context import DEFAULT_NAMESPACE
from webhook.rules.exemptions import OFF_LABEL

POLL_SECONDS = 0.5


@click.command()
@options.kubeconfig
@click.option("--namespace", default=DEFAULT_NAMESPACE, help="The namespace that gpuwarden ran in.")
@click.option(
    "--workloads-only",
    is_flag=True,
    help="Only resume suspended workloads and delete stand-in pods, as after a rollback. The server may be running.",
)
def cleanup(kubeconfig: str | None, namespace: str, workloads_only: bool) -> None:
    """Release what gpuwarden has queued and end its holds, once it has stopped."""
    asyncio.run(_clean(kubeconfig, namespace, workloads_only))


async def _clean(kubeconfig: str | None, namespace: str, workloads_only: bool) -> None:
    steps: list[Callable[[Api], Awaitable[None]]] = [partial(queue.delete_stand_ins, namespace=namespace), _resume]
    async with connect(kubeconfig) as api:
        if not workloads_only:
            try:
                await _wait_out_leader(api, namespace)
            except ApiError as error:
                raise InputError(f"cannot tell whether gpuwarden has stopped: {error}") from None
            # Nodes first, so that released pods find them open.
            steps = [partial(_open_nodes, namespace=namespace), _release_pods, *steps]
        failures = []
        for step in steps:
            try:
                await step(api)
            except ApiError as error:
                failures.append(f"the cleanup is incomplete: {error}")
        if failures:
            raise InputError("\n".join(failures))


async def _open_nodes(api: Api, namespace: str) -> None:
    names = await holds.end_all_holds(api, namespace)
    listed = f": {', '.join(names)}" if names else ""
    click.echo(f"ended the hold on {plural(len(names), 'node')}{listed}")


async def _resume(api: Api) -> None:
    click.echo(f"resumed {plural(await queue.resume_all(api), 'workload')}")


async def _release_pods(api: Api) -> None:
    click.echo(f"removed the gate {QUEUE_GATE} from {plural(await queue.release_all(api), 'pod')}")


async def _wait_out_leader(api: Api, namespace: str) -> None:
    """Wait until the last leader's Lease has run out, since a leader would put the holds back.

    Raises InputError if the Lease changes meanwhile, which shows that its holder is alive.
    """

    async def lease() -> Json:
        return dict((await api.get("Lease", LEASE_NAME, namespace) or {}).get("spec", {}))

    first = latest = await lease()
    expires = time.monotonic() + first.get("leaseDurationSeconds", 0)
    while (holder := latest.get("holderIdentity")) and time.monotonic() < expires:
        if latest != first:
            remedy = f"or have it release everything: kubectl label namespace {namespace} {OFF_LABEL}=true"
            raise InputError(f"gpuwarden is still running as {holder}; stop it first, {remedy}")
        await asyncio.sleep(POLL_SECONDS)
        latest = await lease()
