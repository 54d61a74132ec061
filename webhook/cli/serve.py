"""`gpuwarden serve`."""

import sys
from typing import Any

import click

from webhook.cli import options
from webhook.manifests.guard_pod import GUARD_IMAGE
from webhook.model.errors import InputError

_LOG_LEVELS = ("debug", "info", "warning", "error")


@click.command()
@options.policies()
@options.cluster
@options.kubeconfig
@click.option("--host", default="127.0.0.1", help="The address to listen on; empty for all.")
@click.option("--port", default=8443, type=click.IntRange(0, 65535), help="The port to listen on.")
@options.namespace
@options.exempt
@options.cert_dir
@click.option("--cert-secret", metavar="NAME", help="Share and renew certificates through this Secret instead.")
@options.repeatable("--cert-host", "cert_hosts", metavar="NAME", meaning="A name for new certificates")
@options.duration("--cert-lifetime", "365d", "For --cert-secret.")
@click.option("--client-ca", metavar="FILE", help="Take reviews only from clients with a certificate of this CA.")
@options.repeatable("--client-name", "client_names", metavar="NAME", meaning="And of this name")
@options.duration("--drain", "2s", "Keep answering this long after SIGTERM.")
@options.duration("--lease", "10s", "The duration of the leader's Lease.")
@click.option("--guard-image", default=GUARD_IMAGE, metavar="IMAGE", help="For the idle pods that hold nodes.")
@click.option("--log-level", default="info", type=click.Choice(_LOG_LEVELS), help="Refusals are always logged.")
def serve(log_level: str, **flags: Any) -> None:
    """Run the admission webhook."""
    if sys.platform == "win32":
        raise InputError("serve does not run on Windows; use the container image or WSL")

    import uvloop

    from webhook.server import logs
    from webhook.server import serve as server

    settings = server.Settings(**flags)
    if settings.cluster and settings.kubeconfig:
        raise click.UsageError("give either --cluster or --kubeconfig, not both")
    if settings.client_names and not settings.client_ca:
        raise click.UsageError("--client-name needs --client-ca")
    if settings.lease.total_seconds() < 1 or settings.cert_lifetime.total_seconds() < 5:
        raise click.UsageError("--lease must be at least 1s, and --cert-lifetime at least 5s")
    with logs.logging_to(sys.stderr.buffer, log_level):
        uvloop.run(server.serve(settings))
