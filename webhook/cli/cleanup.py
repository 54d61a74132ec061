"""`gpuwarden cleanup`."""

import asyncio
import time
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
from webhook.model.pods import QUEUE_GATE
from webhook.model.text import plural
from webhook.rules.context import DEFAULT_NAMESPACE
from webhook.rules.exemptions import OFF_LABEL

POLL_SECONDS = 0.5


@click.command()
@options.kubeconfig
@click.option("--namespace", default=DEFAULT_NAMESPACE, help="The namespace that gpuwarden ran in.")
def cleanup(kubeconfig: str | None, namespace: str) -> None:
    """Release what gpuwarden has queued and end its holds, once it has stopped."""
    asyncio.run(_clean(kubeconfig, namespace))


async def _clean(kubeconfig: str | None, namespace: str) -> None:
    async with connect(kubeconfig) as api:
        try:
            await _wait_out_leader(api, namespace)
        except ApiError as error:
            raise InputError(f"cannot tell whether gpuwarden has stopped: {error}") from None
        failures = []
        # Nodes first, so that released pods find them open.
        for step in (partial(_open_nodes, namespace=namespace), partial(_release_pods, namespace=namespace), _resume):
            try:
                await step(api)
            except ApiError as error:
                failures.append(f"the cleanup is incomplete: {error}")
        if failures:
            raise InputError("\n".join(failures))


async def _open_nodes(api: Api, namespace: str) -> None:
    names = await holds.release_all(api, namespace)
    listed = f": {', '.join(names)}" if names else ""
    click.echo(f"ended the hold on {plural(len(names), 'node')}{listed}")


async def _resume(api: Api) -> None:
    click.echo(f"resumed {plural(await queue.resume_all(api), 'workload')}")


async def _release_pods(api: Api, namespace: str) -> None:
    click.echo(f"removed the gate {QUEUE_GATE} from {plural(await queue.release_all(api, namespace), 'pod')}")


async def _wait_out_leader(api: Api, namespace: str) -> None:
    """A leader would put the holds back. A dead one is told from a live one by its Lease staying as it is."""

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
