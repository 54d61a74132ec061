"""Flags that several commands share."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from webhook.policy.fields import parse_duration, parse_moment
from webhook.rules.context import DEFAULT_NAMESPACE

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def duration(text: str | timedelta) -> timedelta:
    return text if isinstance(text, timedelta) else parse_duration(text)


def policies(required: bool = False) -> Decorator:
    default = "" if required else " Default: the cluster's custom resources."
    meaning = f"A policy file or folder; repeatable.{default}"
    return click.option("-p", "--policies", multiple=True, required=required, metavar="PATH", help=meaning)


def output(*formats: str) -> Decorator:
    return click.option(
        "-o", "--output", type=click.Choice(formats), default=formats[0], help="How to print the result."
    )


cluster = click.option(
    "-c", "--cluster", multiple=True, metavar="PATH", help="A snapshot to use instead of a live cluster; repeatable."
)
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
exempt = click.option("--exempt", multiple=True, metavar="NAMESPACE", help="Another exempt namespace; repeatable.")
default_namespace = click.option(
    "-n", "--default-namespace", default="default", metavar="NAME", help="The namespace of objects that name none."
)
cert_dir = click.option(
    "--cert-dir", default="certs", metavar="DIR", help="Holds ca.crt, tls.crt and tls.key; made if empty."
)
