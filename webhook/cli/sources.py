"""The cluster that a command looks at: a snapshot, or one listing of a live cluster."""

import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import click

from webhook.adapters.table import WORKLOAD_KINDS
from webhook.cli.printing import warn
from webhook.cluster.listings import KINDS_WITH_LISTING, listing_of
from webhook.cluster.state import KINDS, QUEUE_RECORD, ClusterState
from webhook.kinds.reading import is_policy, stored_policies
from webhook.kinds.table import POLICY_KINDS
from webhook.manifests.loading import each_object, load_policies, located
from webhook.model.card_hours.stored_format import CURRENT_NAME, is_usage_record
from webhook.model.decoding import Json
from webhook.model.errors import InputError
from webhook.model.kueue import KUEUE_WORKLOAD
from webhook.model.storage.index import STORAGE_READERS
from webhook.model.text import listed
from webhook.policy.policies import Policies
from webhook.rules.context import PolicyContext
from webhook.rules.exemptions import Exemptions

_PROGRESS_EVERY = 1000

Visit = Callable[[Json], None]


class ListForbidden(InputError):
    """The credentials may not list a kind in the whole cluster."""


class Inputs(NamedTuple):
    """The flags that say which policies judge which cluster, and when."""

    policies: tuple[str, ...]
    cluster: tuple[str, ...]
    kubeconfig: str | None
    now: datetime
    namespace: str
    exempt: Exemptions


def visit_cluster(snapshots: Sequence[str], kubeconfig: str | None, kinds: Iterable[str], visit: Visit) -> None:
    """Show `visit` every object of the snapshots or, with none, every live object of these kinds."""
    if snapshots and kubeconfig:
        raise click.UsageError("give either --cluster or --kubeconfig, not both")
    for document in each_object(snapshots, warn):
        with located(document):
            visit(document.body)
    if not snapshots:
        import asyncio

        asyncio.run(_visit_live(kubeconfig, kinds, visit))


def visit_usage(
    snapshots: Sequence[str],
    kubeconfig: str | None,
    namespace: str,
    names: Sequence[str],
    visit: Visit,
    required: bool = True,
) -> None:
    """Show `visit` these of gpuwarden's ConfigMaps. Unless `required`, a role that may not read them is no error."""

    def pick(obj: Json) -> None:
        if is_usage_record(obj, names) and obj["metadata"].get("namespace", namespace) == namespace:
            visit(obj)

    if snapshots:
        visit_cluster(snapshots, kubeconfig, (), pick)
    else:
        import asyncio

        asyncio.run(_visit_live_usage(kubeconfig, namespace, names, visit, required))


def given_policies(paths: Sequence[str]) -> Policies:
    """Read the policies of `-p`. Having none is an error, since everything would pass."""
    policies = load_policies(paths, warn)
    if not policies:
        raise InputError(f"-p {', '.join(paths)}: there is no policy to judge by; is the path right?")
    return policies


def visit_with_policies(inputs: Inputs, kinds: Iterable[str], visit: Visit, required: bool = False) -> Policies:
    """Visit the cluster as `visit_cluster` does, and return the policies of `-p` or, with none, the cluster's own.

    If policies are `required`, a cluster without any is an error.
    """
    from_files = given_policies(inputs.policies) if inputs.policies else None
    stored: list[Json] = []

    def sort(obj: Json) -> None:
        if is_policy(obj):
            stored.append(obj)
        else:
            visit(obj)

    visit_cluster(inputs.cluster, inputs.kubeconfig, kinds if inputs.policies else (*kinds, *POLICY_KINDS), sort)
    if from_files is not None:
        return from_files
    if not (in_cluster := stored_policies(stored, warn)):
        problem = f"no policies in {', '.join(inputs.cluster) or 'the cluster'}"
        if required:
            raise InputError(f"{problem}; give some with --policies")
        warn(problem)
    return in_cluster


def load_context(inputs: Inputs, usage_records: Sequence[str] = (), also: Visit = lambda obj: None) -> PolicyContext:
    """Return the whole cluster with the queue's history, as the leader sees it. `also` is shown every object."""
    cluster = ClusterState()

    def visit(obj: Json) -> None:
        cluster.apply(obj)
        also(obj)

    policies = visit_with_policies(inputs, KINDS, visit)
    if not inputs.cluster and (usage_records or any(policy.kind in ("FairShare", "Placement") for policy in policies)):
        names = dict.fromkeys((CURRENT_NAME, *usage_records, QUEUE_RECORD))
        visit_usage((), inputs.kubeconfig, inputs.namespace, list(names), visit, required=False)
    return PolicyContext(policies, cluster, inputs.namespace, inputs.exempt)


def show_progress(text: str, done: int) -> None:
    """Report progress through a large cluster. A terminal gets one rewritten line, and a log a line now and then."""
    if done % _PROGRESS_EVERY == 0 and sys.stderr.isatty():
        click.echo(f"\r\x1b[K{text}: {done:,}\r", err=True, nl=False)
    elif done % (5 * _PROGRESS_EVERY) == 0:
        click.echo(f"{text}: {done:,}", err=True)


async def _visit_live_usage(
    kubeconfig: str | None, namespace: str, names: Sequence[str], visit: Visit, required: bool
) -> None:
    from webhook.kube.client import ApiError, connect

    async with connect(kubeconfig) as api:
        try:
            for name in names:
                if config_map := await api.get("ConfigMap", name, namespace):
                    visit(config_map)
        except ApiError as error:
            if required or error.status != 403:
                raise InputError(f"cannot read card-hours: {error}") from None
            warn(f"past use and the queue's history are left out: {error}")


async def _visit_live(kubeconfig: str | None, kinds: Iterable[str], visit: Visit) -> None:
    from webhook.kube.client import ApiError, connect
    from webhook.kube.resources import RESOURCES

    async with connect(kubeconfig) as api:
        done, unlisted = 0, []
        for kind in kinds:
            try:
                async for obj in api.list(kind):
                    visit(obj)
                    show_progress("objects read", done := done + 1)
                if kind in KINDS_WITH_LISTING:
                    visit(listing_of(kind, is_complete=True))
            except ApiError as error:
                # An operator's conversion webhook that is down must not take every command with it.
                is_operators = (kind in WORKLOAD_KINDS and RESOURCES[kind].is_optional) or kind == KUEUE_WORKLOAD
                is_broken = is_operators and error.status not in (0, 404)
                if is_broken or (kind in STORAGE_READERS and error.status == 403):
                    unlisted.append(kind)
                elif not RESOURCES[kind].is_absent(error.status):
                    raise (ListForbidden if error.status == 403 else InputError)(
                        f"cannot list {kind}: {error}"
                    ) from None
        if unlisted:
            warn(f"left out, since they cannot be listed: {listed(unlisted)}")
