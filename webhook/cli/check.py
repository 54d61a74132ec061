"""`gpuwarden check`."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from webhook.adapters.table import adapter_of, devices_elsewhere
from webhook.admission.decision import Decision
from webhook.admission.offline import Checked, admit, turn_of
from webhook.admission.workloads import template_pods
from webhook.cli import options
from webhook.cli.cases import case_of
from webhook.cli.junit import as_junit
from webhook.cli.printing import print_json, warn
from webhook.cli.sarif import as_sarif
from webhook.cli.sources import Inputs, given_policies, visit_with_policies
from webhook.cli.verdicts import as_json, print_summary, print_verdict, warn_of_gaps
from webhook.cluster.known_kinds import kind_of
from webhook.cluster.state import KINDS, ClusterState
from webhook.manifests.files import Document
from webhook.manifests.loading import load_objects, located, policies_in
from webhook.model.decoding import Json
from webhook.model.errors import FieldPath
from webhook.model.pods.pod import Pod
from webhook.rules.context import PolicyContext


@click.command()
@options.inputs
@options.default_namespace
@options.output("text", "json", "sarif", "junit")
@click.argument("files", nargs=-1, required=True)
def check(default_namespace: str, output: str, files: options.Values, **flags: Any) -> None:
    """Give the webhook's verdict on manifests, without applying them.

    FILES are files or folders; `-` is standard input. No cluster is needed, and none is contacted
    without --kubeconfig.
    """
    inputs = Inputs(**flags)
    judged = judge(load_objects(files, warn), inputs, default_namespace)
    if output == "json":
        print_json([as_json(result) for result, _ in judged])
    elif output == "sarif":
        print_json(as_sarif([case_of(result, document) for result, document in judged]))
    elif output == "junit":
        click.echo(as_junit([case_of(result, document) for result, document in judged], inputs.now))
    else:
        for result, document in judged:
            print_verdict(result, document)
        print_summary([result for result, _ in judged], len(judged))
    sys.exit(0 if all(result.decision.allowed for result, _ in judged) else 1)


def judge(documents: list[Document], inputs: Inputs, default_namespace: str) -> list[tuple[Checked, Document]]:
    """Return the verdicts on documents that are applied together, in the order given."""
    state = ClusterState()
    if inputs.cluster or inputs.kubeconfig:
        in_force = visit_with_policies(inputs, KINDS, state.apply, required=True)
    elif inputs.policies:
        in_force = given_policies(inputs.policies)
    else:
        raise click.UsageError("give -p / --policies, or --kubeconfig or --cluster for a cluster's own policies")
    in_documents = {(policy.kind, policy.name, policy.spec.cache_key) for policy in policies_in(documents, warn)}
    state.listed_kinds.settle()
    context = PolicyContext(in_force, state, inputs.namespace, inputs.exempt)
    results = {}
    for index, document in in_turn(documents):
        with located(document):
            results[index] = admit(document.body, context, inputs.now, default_namespace)
            for mistake in results[index].decision.mistakes:
                raise mistake
            _read_numbers(document.body)
    # A policy among the documents has its warnings in its own verdict.
    warn_of_gaps(
        [policy for policy in in_force if (policy.kind, policy.name, policy.spec.cache_key) not in in_documents],
        context,
        inputs.now,
    )
    return [(results[index], document) for index, document in enumerate(documents)]


def in_turn(documents: list[Document]) -> Iterator[tuple[int, Document]]:
    """Return the documents with their positions, each after those that it may refer to."""
    turns = []
    for document in documents:
        with located(document):
            turns.append(turn_of(document.body))
    return ((index, documents[index]) for index in sorted(range(len(documents)), key=turns.__getitem__))


def readable_pods(
    document: Document, namespace: str, name: str, cluster: ClusterState
) -> dict[FieldPath, tuple[Json, Pod]]:
    """Return a workload's pods. A mistake in it is an error, and anything else that cannot be read is a warning."""
    kind, decision = kind_of(document.body), Decision()
    pods = template_pods(kind, document.body, namespace, name, cluster, skipped=decision.unread)
    for mistake in decision.mistakes:
        raise mistake
    _read_numbers(document.body)
    for problem in decision.unread + devices_elsewhere(kind, document.body):
        warn(f"not checked: {document.where(problem.path)}, {problem}")
    return pods


def _read_numbers(obj: Json) -> None:
    """Raise FieldError for a workload's field such as `parallelism: many`, which only an API server would catch."""
    adapter_of(kind_of(obj), obj)
