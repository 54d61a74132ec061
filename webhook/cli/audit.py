"""`gpuwarden audit`."""

import sys
from typing import Any

import click

from webhook.adapters.table import WORKLOAD_KINDS
from webhook.admission.audit import Audit
from webhook.admission.offline import Checked
from webhook.admission.overuse import Excess
from webhook.cli import options
from webhook.cli.printing import print_heading, print_json, warn
from webhook.cli.sources import Inputs, show_progress, visit_with_policies
from webhook.cli.verdicts import as_json, print_summary, print_verdict, warn_of_gaps
from webhook.cluster.state import KINDS
from webhook.manifests.redaction import redacted
from webhook.model.decoding import Json, object_key
from webhook.rules.context import PolicyContext


@click.command()
@options.inputs
@options.output("text", "json")
def audit(output: str, **flags: Any) -> None:
    """List what already exists that the policies would refuse, and use above their quotas, whatever their mode."""
    inputs, existing = Inputs(**flags), Audit()
    in_force = visit_with_policies(inputs, dict.fromkeys((*KINDS, *WORKLOAD_KINDS)), existing.add)
    for name, problem in existing.unread.items():
        warn(f"not checked: {name}: {problem}")
    warn_of_gaps(in_force, PolicyContext(in_force, existing.cluster, inputs.namespace, inputs.exempt), inputs.now)
    overuse = existing.overuse(in_force, inputs.namespace, inputs.exempt, inputs.now)
    for text in overuse.unchecked:
        warn(f"not checked: {text}")
    refused = []
    for done, result in enumerate(existing.run(in_force, inputs.namespace, inputs.exempt, inputs.now, overuse), 1):
        show_progress("objects checked", done)
        if not result.decision.allowed:
            refused.append(result._replace(obj=redacted(result.obj)))
    if output == "json":
        for text in overuse.borrowers:
            warn(f"borrowing: {text}")
        for use in overuse.unshared:
            warn(str(use))
        print_json([as_json(result) | {"overQuota": _excesses_of(result, overuse.excesses)} for result in refused])
    else:
        for result in refused:
            print_verdict(result)
        for excess in overuse.excesses:
            print_heading("over", str(excess))
        for text in overuse.borrowers:
            print_heading("borrows", text)
        for use in overuse.unshared:
            print_heading("unshared", str(use))
        print_summary(refused, len(existing.objects))
    sys.exit(1 if refused else 0)


def _excesses_of(result: Checked, excesses: list[Excess]) -> list[Json]:
    key = object_key(result.namespace, result.name)
    return [
        {
            "kind": excess.policy.kind,
            "policy": excess.policy.name,
            "quota": excess.quota,
            "namespace": excess.namespace,
            "usage": float(excess.usage),
            "limit": float(excess.limit),
        }
        for excess in excesses
        if result.kind == "Pod" and key in excess.holders
    ]
