"""`gpuwarden why`."""

from datetime import datetime, timedelta
from typing import Any

import click

from webhook.cli import options
from webhook.cli.printing import print_json
from webhook.cli.sources import Inputs, ListForbidden, load_context
from webhook.cli.workload_names import workload_argument
from webhook.forecast.answer import Explanation, answer_from_cluster
from webhook.model.text import plural, printable, spelled, timestamp
from webhook.workloads.names import WorkloadName

_STATES = {"Waiting": "waits", "Running": "runs", "NotQueued": "is not in the queue"}


@click.command()
@workload_argument
@options.inputs
@options.output("text", "json")
def why(workload: WorkloadName, output: str, **flags: Any) -> None:
    """Say why a WORKLOAD, such as job/train, waits, and when it should start. A tenant may ask."""
    inputs = Inputs(**flags)
    try:
        answer = answer_from_cluster(workload, load_context(inputs), inputs.now)
    except ListForbidden:
        if inputs.policies:
            raise
        from webhook.cli.status.published import published_answer

        answer = published_answer(inputs, workload)
    if output == "json":
        print_json(_as_json(answer))
    else:
        click.echo("\n".join(map(printable, _lines(workload, answer, inputs.now))))


def _as_json(answer: Explanation) -> dict[str, Any]:
    blockers = [
        {
            "kind": blocker.kind,
            "namespace": blocker.namespace,
            "name": blocker.name,
            "share": blocker.share or None,
            "cards": float(blocker.cards),
            "endsBy": blocker.ends_by and timestamp(blocker.ends_by),
        }
        for blocker in answer.blockers
    ]
    return {
        "state": answer.state,
        "share": answer.share or None,
        "position": answer.position,
        "reason": answer.reason,
        "blockers": blockers,
        "otherCards": None if answer.other_cards is None else float(answer.other_cards),
        "estimatedStart": answer.estimated_start and timestamp(answer.estimated_start),
        "estimateNote": answer.estimate_note or None,
    }


def _lines(workload: WorkloadName, answer: Explanation, now: datetime) -> list[str]:
    share = f' in share "{answer.share}"' if answer.share else ""
    position = f", at position {answer.position:,}" if answer.position else ""
    fields = [("Why" if answer.state != "Running" else "Pods", answer.reason)]
    for blocker in answer.blockers:
        owner = "" if blocker.namespace == workload.namespace else f" in {blocker.namespace}"
        end = f"until {_moment(blocker.ends_by, now)}" if blocker.ends_by else "with no known end"
        fields.append(
            ("Held by", f"{blocker.kind.lower()}/{blocker.name}{owner}: {plural(blocker.cards, 'card')}, {end}")
        )
    if answer.other_cards is None:
        fields.append(("Held by", "whatever other namespaces run on those nodes"))
    elif answer.other_cards:
        fields.append(("Held by", f"other workloads: {plural(answer.other_cards, 'card')}"))
    if answer.estimated_start:
        note = f"; {answer.estimate_note}" if answer.estimate_note else ""
        fields.append(
            ("Starts", f"by {_moment(answer.estimated_start, now)}{note}" if answer.estimated_start > now else "now")
        )
    elif answer.state == "Waiting":
        fields.append(("Starts", f"unknown: {answer.estimate_note}"))
    labels = [f"{label}:" if at == 0 or label != fields[at - 1][0] else "" for at, (label, _) in enumerate(fields)]
    rows = [f"  {label:<9}{text}" for label, (_, text) in zip(labels, fields, strict=True)]
    return [f"{workload} {_STATES[answer.state]}{share}{position}.", *rows]


def _moment(moment: datetime, now: datetime) -> str:
    unit = timedelta(seconds=1) if moment - now < timedelta(minutes=5) else timedelta(minutes=1)
    return f"{moment:%a %d %b %H:%M} UTC (in {spelled(max(-((now - moment) // unit), 0) * unit)})"
