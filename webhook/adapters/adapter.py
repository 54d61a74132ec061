"""What a kind of workload tells gpuwarden: where its pod templates are, how many pods it runs, and how it stops."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, ClassVar, NamedTuple

import msgspec

from webhook.adapters.templates import TemplateReader, template
from webhook.model.errors import FieldPath
from webhook.model.pods.pod import Pod

Int32 = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]
EACH = "*"
"""In a path, every item of a list or a map."""


class Role(NamedTuple):
    """The pods of one template that the controller treats alike, such as a training job's workers."""

    path: FieldPath
    pods: int
    """How many run at once."""
    group: str | None = None
    """Tells the groups of one workload apart. It is "" if there is only one, and None if these pods are in none."""
    minimum: int = 0
    """How many of them one group waits for."""
    name: str = ""
    """What the controller's labels call them."""
    finished: int = 0
    """How many of `pods` have done their work, and will not be created again."""
    comes_later: bool = False
    """They are created only once other pods run."""
    followers_only: bool = False
    """Each Job's first pod is scheduled before the others are created, so those of each Job are a group."""


class Membership(NamedTuple):
    """What a pod says of the workload that it comes from."""

    kind: str
    owner: str
    """The workload's uid, or else its name."""
    name: str
    role: str = ""
    replica: str = ""
    run: str = ""
    """What else tells groups apart: a restart, or a revision."""
    job: str = ""
    is_first_of_job: bool = False
    replica_size: int = 0


class Fields(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True, gc=False):
    """Names the fields that an adapter reads, which are also those that a snapshot keeps."""


class _Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""


class Conditions(Fields, frozen=True):
    conditions: tuple[_Condition, ...] = ()

    def has(self, *types: str) -> bool:
        return any(condition.type in types and condition.status == "True" for condition in self.conditions)


class Adapter(Fields, frozen=True):
    """A workload object, decoded. The defaults suit one that says nothing of its numbers and cannot be suspended."""

    suspend_field: ClassVar[tuple[str, ...]] = ()
    """The path of the field that suspends it. A kind that has one also needs `is_suspended` and `is_watched`."""
    runs_whole: ClassVar[bool] = False
    """It cannot run in part, so its groups hold without `groups: Auto`."""
    label_prefixes: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the label keys that the operator adds to pods. A template's affinity rules may read them."""
    name_labels: ClassVar[tuple[str, ...]] = ()
    """The labels that the operator sets to the workload's name on each pod."""

    def roles(self) -> Iterator[Role]:
        return iter(())

    @staticmethod
    def membership(pod: Pod) -> Membership | None:
        """Say which workload of this adapter's kinds a pod comes from, if any."""
        return None

    @property
    def is_suspended(self) -> bool:
        return False

    @property
    def can_be_suspended(self) -> bool:
        """Return whether suspending the workload stops its pods, and costs it nothing but time."""
        return bool(self.suspend_field)

    @property
    def is_finished(self) -> bool:
        return False

    @property
    def deadline_seconds(self) -> int | None:
        """Return how long after the workload's start its controller stops all its pods, or None."""
        return None

    @property
    def started(self) -> datetime | None:
        """Return when `deadline_seconds` began to run, if the status says so."""
        return None

    @property
    def has_deadline(self) -> bool:
        """Return whether a deadline runs against the workload while its pods wait at the gate."""
        return self.deadline_seconds is not None

    @property
    def pods_to_come(self) -> int:
        """Return how many more pods the workload will create as those that run at once end."""
        return 0

    @property
    def must_forget_start(self) -> bool:
        """Return whether the workload would fail on being resumed, unless `status.startTime` is cleared first."""
        return False

    @property
    def survives_eviction(self) -> bool:
        """Return whether the workload replaces a pod that the queue evicts, and counts no failure."""
        return True

    def eviction_remedy(self, template: FieldPath) -> str | None:
        """Return what the author can change if stopping this template's pods can fail the workload, or else None."""
        return None if self.survives_eviction or self.can_be_suspended else "let gpuwarden suspend it"

    @property
    def fails_by_exit_code(self) -> bool:
        """Return whether a rule of the workload can fail it over a pod that was told to stop."""
        return False

    @property
    def replica_size(self) -> int:
        """Return the pods of each replica, for a kind whose older replicas keep another number during a rollout."""
        return 0


class WorkloadKind(NamedTuple):
    api_version: str
    plural: str
    templates: tuple[str, ...] = ("spec.template",)
    """Dotted paths of its pod templates. A lone one must be there; of several, any may be absent."""
    adapter: type[Adapter] = Adapter
    reader: TemplateReader = template
    is_partial: bool = False
    """Its operator merges the templates with others, which may add tolerations."""
    namespaced: bool = True
    other_versions: tuple[str, ...] = ()
    """Versions of the same shape, for clusters that do not serve the first."""
    kind: str = ""
    """The manifest's `kind`, if it differs from the key in `KINDS`."""
    fails_open: bool = True
    is_watched: bool = False
    """The cache keeps its objects, for their groups or to suspend them."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def versions(self) -> tuple[str, ...]:
        """Return the apiVersions that may serve it, best first."""
        return self.api_version, *(f"{self.group}/{version}" for version in self.other_versions)

    @property
    def is_custom(self) -> bool:
        return "." in self.group

    @property
    def has_one_template(self) -> bool:
        return len(self.templates) == 1 and EACH not in self.templates[0]


def is_controlled_by(pod: Pod, group: str, *kinds: str) -> bool:
    """Return whether the pod's controller is of one of these kinds. A pod from a file may omit the API group."""
    return pod.controller_kind in kinds and pod.controller_group in ("", group)
