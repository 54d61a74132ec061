"""`gpuwarden fit`."""

import sys
from contextlib import suppress
from datetime import UTC, datetime

import click

from webhook.admission.offline import prepare, store
from webhook.cli import options
from webhook.cli.check import in_turn, readable_pods
from webhook.cli.fit.answers import PodAnswer, judge_alone
from webhook.cli.fit.groups import GivenGroups
from webhook.cli.fit.tolerations import with_quota_tolerations
from webhook.cli.options import Values
from webhook.cli.printing import print_detail, print_heading, print_json, warn
from webhook.cli.sources import visit_cluster
from webhook.cluster.known_kinds import kind_of, may_create_pods
from webhook.cluster.state import KINDS, ClusterState
from webhook.kinds.reading import PolicyError, is_policy, read_policy
from webhook.manifests.files import Document
from webhook.manifests.loading import load_objects, located, policies_in
from webhook.model.decoding import Json
from webhook.model.errors import FieldPath, InputError
from webhook.model.pods.pod import Pod, read_pod
from webhook.model.text import listed
from webhook.policy.common import Policy, Spec
from webhook.policy.policies import Policies
from webhook.rules.context import PolicyContext

_MOST_NODES_NAMED = 8
_POLICY_KINDS = {"Placement": "only labelled groups are known", "FairShare": "the quotas' tolerations are left out"}
"""The policy kinds that `fit` reads, each with what follows if it cannot be listed."""


@click.command()
@options.cluster
@options.kubeconfig
@options.default_namespace
@options.output("text", "json")
@click.argument("files", nargs=-1, required=True)
def fit(cluster: Values, kubeconfig: str | None, default_namespace: str, output: str, files: Values) -> None:
    """Say whether each pod or group could be scheduled, where, and if not, why.

    Each pod in FILES is judged alone, and each group as a whole. Claims and templates in FILES are visible to them.
    Of the policies in the cluster and in FILES only Placements count, for `groups` and `keepTogether`, and the
    `tolerations` of FairShares.
    """
    documents = load_objects(files, warn)
    context, shares = _contexts(cluster, kubeconfig, documents)
    now = datetime.now(UTC)
    state, groups, answers = context.cluster, GivenGroups(context, now), {}
    state.advance(now)
    for index, document in in_turn(documents):
        with located(document):
            namespace, name, obj = prepare(document.body, state, default_namespace)
            kind = kind_of(obj)
            pods: dict[FieldPath, tuple[Json, Pod]] = {(): (obj, read_pod(obj, namespace))} if kind == "Pod" else {}
            if pods or (may_create_pods(obj) and (pods := readable_pods(document, namespace, name, state))):
                answers[index] = {
                    path: judge_alone(*with_quota_tolerations(*pod, shares, now), state) for path, pod in pods.items()
                }
                groups.add(kind, obj, name, answers[index])
            elif kind in KINDS and name:
                store(obj, namespace, name, state)
    if not answers:
        problem = f"no pod or workload in {', '.join(files)}"
        if output == "text":
            raise InputError(problem)
        warn(problem)
    groups.judge()
    ordered = [answer for index in sorted(answers) for answer in answers[index].values()]
    if output == "json":
        print_json([answer.as_json() for answer in ordered])
    else:
        for answer in {answer.group or answer: answer for answer in ordered}.values():
            _print(answer)
    sys.exit(0 if all(answer.verdict in ("fits", "unknown") for answer in ordered) else 1)


def _contexts(snapshots: Values, kubeconfig: str | None, documents: list[Document]) -> list[PolicyContext]:
    """Return a context for each of `_POLICY_KINDS`. A policy in the files replaces the cluster's of the same name."""
    state, policies = ClusterState(), dict[tuple[str, str], Policy[Spec]]()

    def visit(obj: Json) -> None:
        if not _is_relevant_policy(obj):
            state.apply(obj)
            return
        with suppress(PolicyError):  # It is not in force.
            policy = read_policy(obj)
            policies[policy.kind, policy.name] = policy

    visit_cluster(snapshots, kubeconfig, KINDS, visit)
    for kind, consequence in _POLICY_KINDS.items() if not snapshots else ():
        try:
            visit_cluster((), kubeconfig, (kind,), visit)
        except InputError as error:
            warn(f"{consequence}: {error}")
    state.listed_kinds.settle()
    from_files = policies_in(document for document in documents if _is_relevant_policy(document.body))
    policies |= {(policy.kind, policy.name): policy for policy in from_files}
    of_each_kind = ([policy for policy in policies.values() if policy.kind == kind] for kind in _POLICY_KINDS)
    return [PolicyContext(Policies(of_kind), state) for of_kind in of_each_kind]


def _is_relevant_policy(obj: Json) -> bool:
    return obj.get("kind") in tuple(_POLICY_KINDS) and is_policy(obj)


def _print(answer: PodAnswer) -> None:
    if group := answer.group:
        where = f", on {listed(group.nodes, _MOST_NODES_NAMED)}" if group.nodes else ""
        print_heading(answer.verdict, f"{answer.pod.namespace}/{group.name}, a group of {group.size} pods{where}")
    else:
        print_heading(answer.verdict, answer.pod.key + (f" on {answer.node}" if answer.node else ""))
        for device in answer.devices:
            print_detail("{claim}/{request}: {driver}/{pool}/{device}".format_map(device))
    for reason in answer.reasons:
        print_detail(reason)
