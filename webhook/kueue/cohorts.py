"""The trees that cohorts form."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from webhook.kueue.objects import KueueQueue
from webhook.kueue.reading import KueueSetup
from webhook.quota.links import DEEPEST


@dataclass(eq=False)
class Branch:
    """A ClusterQueue or a Cohort, at its place in a tree."""

    queue: KueueQueue
    share_name: str
    parent: "Branch | None" = None
    children: list["Branch"] = field(default_factory=list)

    def walk(self) -> Iterator["Branch"]:
        """Yield this branch, and then every branch below it."""
        yield self
        for child in self.children:
            yield from child.walk()


def build_cohorts(setup: KueueSetup) -> list[Branch]:
    """Return the roots, by name. A cohort that is only named is created. Raises InputError for a cycle."""
    named = {queue.parent_name for queue in (*setup.cohorts.values(), *setup.cluster_queues.values())} - {""}
    cohorts, taken = {}, {*setup.cluster_queues, *setup.cohorts, *named}
    for name in sorted({*setup.cohorts, *named}):
        share_name = unique_name(f"{name[:240].rstrip('.')}-cohort", taken) if name in setup.cluster_queues else name
        cohorts[name] = Branch(setup.cohorts.get(name) or KueueQueue("Cohort", name), share_name)
    branches = [*cohorts.values(), *(Branch(queue, name) for name, queue in setup.cluster_queues.items())]
    branches.sort(key=lambda branch: branch.share_name)
    for branch in branches:
        if parent := cohorts.get(branch.queue.parent_name):
            branch.parent = parent
            parent.children.append(branch)
    for branch in sorted(branches, key=lambda branch: not branch.queue.is_cohort):
        _check_ancestors(branch)
    return [branch for branch in branches if branch.parent is None]


def unique_name(wanted: str, taken: set[str]) -> str:
    """Return `wanted`, with a number appended if it is in `taken`, and add the result to `taken`."""
    name, number = wanted, 1
    while name in taken:
        name = f"{wanted}-{(number := number + 1)}"
    taken.add(name)
    return name


def _check_ancestors(branch: Branch) -> None:
    """Raise InputError if the branch's parents form a cycle, or if it lies too deep."""
    chain = [branch]
    while (parent := chain[-1].parent) and parent not in chain and len(chain) <= DEEPEST:
        chain.append(parent)
    if (spec := branch.queue.spec) and parent is branch:
        cycle = " -> ".join(member.queue.name for member in (*chain, branch))
        raise spec.error("parentName", f"the parents form a cycle: {cycle}")
    if spec and len(chain) > DEEPEST:
        raise spec.error((), f"is more than {DEEPEST} levels deep in its cohorts")
