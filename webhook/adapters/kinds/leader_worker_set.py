"""LeaderWorkerSet."""

from collections.abc import Iterator

from msgspec import field

from webhook.adapters.adapter import Adapter, Fields, Int32, Membership, Role, WorkloadKind
from webhook.model.pods.pod import REPLICA_SIZE_ANNOTATION, Pod

_LABEL = "leaderworkerset.sigs.k8s.io/"


class _LeaderWorkerAnnotations(Fields, frozen=True):
    exclusive: str | None = field(default=None, name="leaderworkerset.sigs.k8s.io/exclusive-topology")


class _LeaderWorkerMetadata(Fields, frozen=True):
    annotations: _LeaderWorkerAnnotations = _LeaderWorkerAnnotations()


class _LeaderWorkerTemplate(Fields, frozen=True):
    size: Int32 = 1
    leader_template: Fields | None = None


class _LeaderWorkerSpec(Fields, frozen=True):
    replicas: Int32 = 1
    startup_policy: str = ""
    leader_worker_template: _LeaderWorkerTemplate = _LeaderWorkerTemplate()


class LeaderWorkerSet(Adapter, frozen=True):
    name_labels = ("leaderworkerset.sigs.k8s.io/name",)
    label_prefixes = ("leaderworkerset.sigs.k8s.io/",)
    runs_whole = True
    metadata: _LeaderWorkerMetadata = _LeaderWorkerMetadata()
    spec: _LeaderWorkerSpec = _LeaderWorkerSpec()

    def roles(self) -> Iterator[Role]:
        spec_path, group, replicas = (
            ("spec", "leaderWorkerTemplate"),
            self.spec.leader_worker_template,
            self.spec.replicas,
        )
        leader_first = self.spec.startup_policy == "LeaderReady" or self.metadata.annotations.exclusive is not None
        leader = "workerTemplate" if group.leader_template is None else "leaderTemplate"
        workers = max(group.size - 1, 0)
        yield Role((*spec_path, leader), replicas, None if leader_first else "", 1, "leader")
        yield Role((*spec_path, "workerTemplate"), replicas * workers, "", workers, "worker")

    @staticmethod
    def membership(pod: Pod) -> Membership | None:
        labels, size = pod.labels, pod.annotations.get(REPLICA_SIZE_ANNOTATION, "")
        if not (name := labels.get(f"{_LABEL}name")):
            return None
        return Membership(
            "LeaderWorkerSet",
            name,
            name,
            "leader" if labels.get(f"{_LABEL}worker-index") == "0" else "worker",
            labels.get(f"{_LABEL}group-index", ""),
            "/".join(labels.get(f"{_LABEL}{label}", "") for label in ("group-key", "template-revision-hash")),
            replica_size=int(size) if size.isascii() and size.isdigit() and len(size) < 10 else 0,
        )

    @property
    def replica_size(self) -> int:
        return self.spec.leader_worker_template.size


_TEMPLATES = "spec.leaderWorkerTemplate.leaderTemplate", "spec.leaderWorkerTemplate.workerTemplate"
KINDS = {
    "LeaderWorkerSet": WorkloadKind(
        "leaderworkerset.x-k8s.io/v1", "leaderworkersets", _TEMPLATES, LeaderWorkerSet, is_watched=True
    )
}
