"""`gpuwarden manifests`."""

from base64 import b64encode
from urllib.parse import urlsplit

import click
import yaml

from webhook.cli import options
from webhook.cli.options import Values
from webhook.cli.printing import print_json
from webhook.kinds.schema import definition
from webhook.kinds.table import POLICY_KINDS
from webhook.manifests.admission_policies import exempt_labels_policy, queue_marks_policy, reserved_names_policy
from webhook.manifests.bypass import class_name
from webhook.manifests.guard_pod import guard_priority_class
from webhook.manifests.stand_in import stand_in_priority_class
from webhook.manifests.webhook_config import webhook_configurations
from webhook.model.decoding import Json
from webhook.model.errors import InputError
from webhook.rules.exemptions import Exemptions
from webhook.tls.directory import CA, ensure_directory


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _https_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme != "https" or not url.hostname or url.port == 0 or url.query or url.fragment or url.username:
        raise ValueError(f'"{text}" is not like https://host:8443')
    return text.rstrip("/")


@click.command()
@click.option("--url", required=True, type=_https_url, metavar="URL", help="Where the API server reaches `serve`.")
@options.cert_dir
@options.namespace
@options.exempt
@options.repeatable(
    "--resource-prefix", metavar="PREFIX", meaning="Also send pods that ask for extended resources starting with this"
)
@options.repeatable(
    "--bypass-class",
    metavar="NAME",
    meaning="A DeviceClass whose claims pass while the server is down",
    parse=class_name,
)
@options.output("yaml", "json")
def manifests(
    url: str,
    cert_dir: str,
    namespace: str,
    exempt: Exemptions,
    resource_prefix: Values,
    bypass_class: Values,
    output: str,
) -> None:
    """Print the CRDs, PriorityClasses and admission configuration for a server outside the cluster."""
    authority = ensure_directory(cert_dir, [urlsplit(url).hostname or ""]) / CA
    try:
        bundle = b64encode(authority.read_bytes()).decode()
    except OSError as error:
        raise InputError(f"{authority}: {error.strerror}") from None
    skipped = exempt._replace(names=(namespace, *exempt.names))
    webhooks = webhook_configurations(
        lambda path: {"url": url + path, "caBundle": bundle}, skipped, resource_prefix, bypass_class
    )
    objects = [*definitions(), guard_priority_class(), stand_in_priority_class(), *queue_marks_policy()]
    objects += exempt_labels_policy(exempt.labels, namespace) if exempt.labels else ()
    objects += reserved_names_policy(bypass_class) if bypass_class else ()
    objects += webhooks
    if output == "json":
        print_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        click.echo(as_yaml(objects), nl=False)


def definitions() -> list[Json]:
    return [definition(kind) for kind in POLICY_KINDS]


def as_yaml(objects: list[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=120)
