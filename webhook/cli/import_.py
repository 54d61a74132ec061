"""`gpuwarden import`."""

import sys

import click

from webhook.cli import options
from webhook.cli.options import Values
from webhook.cli.printing import warn
from webhook.kube.resources import KUEUE_KINDS
from webhook.kueue.fields import KueueObject
from webhook.kueue.reading import read_setup
from webhook.manifests.loading import each_object, name_of
from webhook.model.decoding import Json
from webhook.model.errors import InputError


@click.command("import")
@click.argument("system", type=click.Choice(["kueue"]), metavar="kueue")
@click.argument("files", nargs=-1)
@options.cluster
@options.kubeconfig
@click.option("--kueue-namespace", default="kueue-system", metavar="NAME", help="Where a live Kueue's ConfigMap is.")
@options.default_namespace
def import_(
    system: str, files: Values, cluster: Values, kubeconfig: str | None, kueue_namespace: str, default_namespace: str
) -> None:
    """Print policies for Kueue's objects in FILES (- is standard input) or, with none, in the live cluster.

    What has no equivalent goes to standard error, and the exit status is then 1. It changes nothing in the cluster.
    """
    from webhook.kueue.convert import convert

    if (paths := (*files, *cluster)) and kubeconfig:
        raise click.UsageError("give either files or --kubeconfig, not both")
    if paths:
        # A snapshot's Workloads are what runs, which a live cluster is not asked for either.
        stored = (document for document in each_object(cluster, warn) if document.body.get("kind") != "Workload")
        sources = [KueueObject(document.body, document.where) for document in (*each_object(files, warn), *stored)]
    else:
        import asyncio

        sources = [KueueObject(obj, lambda _: "") for obj in asyncio.run(_list_live(kubeconfig, kueue_namespace))]
    if not (setup := read_setup(sources, default_namespace)).sources:
        raise InputError(f"no objects of Kueue's in {', '.join(map(name_of, paths)) or 'the cluster'}")
    if not paths and setup.settings.section is None:
        warn(f"Kueue's Configuration is left out: none could be read in {kueue_namespace}; see --kueue-namespace")
    conversion = convert(setup)
    click.echo(conversion.text, nl=False)
    for warning in conversion.warnings:
        warn(warning)
    for loss in conversion.losses:
        click.echo(f"no equivalent: {loss}", err=True)
    sys.exit(1 if conversion.losses else 0)


async def _list_live(kubeconfig: str | None, kueue_namespace: str) -> list[Json]:
    """Return Kueue's objects and, where the credentials allow it, its ConfigMap and the namespaces."""
    from webhook.kube.client import ApiError, connect

    objects: list[Json] = []
    async with connect(kubeconfig) as api:
        for kind in (*KUEUE_KINDS, "Namespace", "ConfigMap"):
            try:
                objects += [obj async for obj in api.list(kind, kueue_namespace if kind == "ConfigMap" else None)]
            except ApiError as error:
                if error.status == 403 and kind not in KUEUE_KINDS:
                    warn(f"cannot list {kind}: {error}")
                elif error.status != 404:
                    raise InputError(f"cannot list {kind}: {error}") from None
    return objects
