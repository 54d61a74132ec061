"""`gpuwarden snapshot`."""

import click
import msgspec

from webhook.adapters.table import WORKLOAD_KINDS, is_managed
from webhook.cli import options
from webhook.cli.manifests import as_yaml
from webhook.cli.sources import visit_cluster, visit_usage
from webhook.cluster.state import KINDS, QUEUE_RECORD
from webhook.kinds.table import POLICY_KINDS
from webhook.manifests.redaction import redacted
from webhook.model.card_hours.stored_format import CURRENT_NAME, MONTH_NAMES
from webhook.model.decoding import Json


@click.command()
@options.kubeconfig
@options.namespace
@options.output("json", "yaml")
def snapshot(kubeconfig: str | None, namespace: str, output: str) -> None:
    """Print the live cluster as --cluster needs it, without environment values, commands or other secrets."""
    parts: list[bytes] = []

    def add(obj: Json) -> None:
        parts.append(msgspec.json.encode(obj) if output == "json" else as_yaml([obj]).encode())

    def keep(obj: Json) -> None:
        if not (obj["kind"] == "ReplicaSet" and is_managed("ReplicaSet", obj)):
            add(redacted(obj))

    def keep_usage(record: Json) -> None:
        add(redacted(record) | {"data": record.get("data") or {}})

    # Nothing is printed until all is read: half a snapshot would pass for a small cluster.
    visit_cluster((), kubeconfig, dict.fromkeys((*KINDS, *WORKLOAD_KINDS, *POLICY_KINDS)), keep)
    visit_usage((), kubeconfig, namespace, (CURRENT_NAME, *MONTH_NAMES, QUEUE_RECORD), keep_usage, required=False)
    if output == "json":
        click.echo(b'{"apiVersion":"v1","kind":"List","items":[\n' + b",\n".join(parts) + b"\n]}")
    else:
        click.echo(b"---\n".join(parts), nl=False)
