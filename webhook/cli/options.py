"""Flags that several commands share."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any

import click

from webhook.policy.fields import parse_duration, parse_moment
from webhook.rules.context import DEFAULT_NAMESPACE
from webhook.rules.exemptions import Exemptions, ExemptLabel

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
Values = tuple[str, ...]
"""The values of a repeatable flag or argument."""


def duration(flag: str, default: str, meaning: str) -> Decorator:
    def parse(text: str | timedelta) -> timedelta:
        return text if isinstance(text, timedelta) else parse_duration(text)

    return click.option(flag, default=default, type=parse, metavar="TIME", help=meaning)


def repeatable(*names: str, metavar: str, meaning: str, parse: Callable[[str], object] = str) -> Decorator:
    return click.option(*names, multiple=True, type=parse, metavar=metavar, help=f"{meaning}; repeatable.")


def policies() -> Decorator:
    meaning = "A policy file or folder; repeatable. Default: the cluster's custom resources."
    return click.option("-p", "--policies", multiple=True, metavar="PATH", help=meaning)


def exempt(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --exempt and --exempt-label, which the command gets as one `Exemptions`."""

    @repeatable("--exempt", metavar="NAMESPACE", meaning="Another exempt namespace")
    @repeatable(
        "--exempt-label", metavar="KEY[=VALUE]", meaning="A label of exempt namespaces", parse=ExemptLabel.parse
    )
    @wraps(command)
    def joined(exempt: Values, exempt_label: tuple[ExemptLabel, ...], **flags: Any) -> Any:
        return command(exempt=Exemptions(exempt, exempt_label), **flags)

    return joined


def inputs(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags of `sources.Inputs`."""
    for option in reversed((policies(), cluster, kubeconfig, now, namespace, exempt)):
        command = option(command)
    return command


def output(*formats: str) -> Decorator:
    choice = click.Choice(formats)
    return click.option("-o", "--output", type=choice, default=formats[0], help="How to print the result.")


cluster = repeatable("-c", "--cluster", metavar="PATH", meaning="A snapshot to use instead of a live cluster")
kubeconfig = click.option("--kubeconfig", metavar="FILE", help="Credentials for a live cluster.")
now = click.option(
    "--now",
    type=parse_moment,
    default=lambda: datetime.now(UTC),
    show_default=False,
    metavar="TIME",
    help="Set the clock, in RFC 3339.",
)
namespace = click.option("--namespace", default=DEFAULT_NAMESPACE, help="gpuwarden's own namespace, which is exempt.")
default_namespace = click.option(
    "-n", "--default-namespace", default="default", metavar="NAME", help="The namespace of objects that name none."
)
cert_dir = click.option(
    "--cert-dir", default="certs", metavar="DIR", help="Holds ca.crt, tls.crt and tls.key; made if empty."
)
