"""Policies and snapshots from files, with file and line in every error."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from webhook.cluster.known_kinds import kind_of
from webhook.cluster.state import ClusterState
from webhook.kinds.reading import PolicyError, is_policy, read_policy
from webhook.manifests.files import STDIN, STDIN_SOURCE, Document, documents_in, read_documents
from webhook.model.errors import FieldError, InputError
from webhook.policy.common import Policy, Spec
from webhook.policy.policies import Policies

log = logging.getLogger(__name__)

Warn = Callable[[str], None]


@contextmanager
def located(document: Document) -> Iterator[None]:
    """Turn errors about fields of the document into errors about lines of its file."""
    try:
        yield
    except (FieldError, PolicyError) as error:
        problems = error.problems if isinstance(error, PolicyError) else [error]
        raise InputError("\n".join(f"{document.where(problem.path)}: {problem}" for problem in problems)) from None


def load_objects(paths: Iterable[str], warn: Warn = log.warning) -> list[Document]:
    return list(each_object(paths, warn))


def each_object(paths: Iterable[str], warn: Warn) -> Iterator[Document]:
    """Yield the objects of these paths.

    A path that gives nothing gets a warning, since a failed `helm template` must not look like a clean result.
    """
    for path in paths:
        document = None
        for document in documents_in(path):
            yield document
        if document is None:
            warn(f"no objects in {name_of(path)}")


def load_policies(paths: Iterable[str], warn: Warn = log.warning) -> Policies:
    """Return the policies in these paths. Other Kubernetes objects, such as a Kustomization, are skipped."""
    by_path = [(path, read_documents([path])) for path in paths]
    documents = [document for _, in_path in by_path for document in in_path]
    policies = policies_in(documents, warn)
    if documents and not policies:
        raise InputError(f"{documents[0].where()}: no policy here, only objects such as {documents[0].body['kind']}")
    for path, in_path in by_path:
        if not any(is_policy(document.body) for document in in_path):
            warn(f"no policies in {name_of(path)}")
    return policies


def policies_in(documents: Iterable[Document], warn: Warn = log.warning) -> Policies:
    """Return the policies among the documents. Raises InputError with the problems of all of them at once."""
    by_name: dict[tuple[str, str], tuple[Policy[Spec], Document]] = {}
    errors = []
    for document in documents:
        try:
            with located(document):
                if not is_policy(document.body):
                    kind_of(document.body)
                    continue
                policy = read_policy(document.body)
                for problem in policy.spec.unrepeatable_conditions():
                    warn(f"{document.where(('spec', *problem.path))}: {problem}")
                _, first = by_name.setdefault((policy.kind, policy.name), (policy, document))
                if first is not document:
                    raise FieldError(("metadata", "name"), f'{policy.kind} "{policy.name}" is also at {first.where()}')
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
    return Policies(policy for policy, _ in by_name.values())


def cluster_of(documents: Iterable[Document]) -> ClusterState:
    cluster = ClusterState()
    for document in documents:
        with located(document):
            cluster.apply(document.body)
    return cluster


def name_of(path: str) -> str:
    return STDIN_SOURCE if path == STDIN else path
