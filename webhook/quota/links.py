"""Finds what is wrong with the `parent` fields of a set of FairShares."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from webhook.model.errors import did_you_mean

DEEPEST = 32
EVICTS_NOBODY = "the last valid tree stays in force, and evicts nobody"
OWN_QUOTA_ONLY = "pods beyond its own quota wait"

Parents = Mapping[str, str | None]


class TreeProblem(NamedTuple):
    reason: str
    message: str
    outcome: str = OWN_QUOTA_ONLY

    def __str__(self) -> str:
        return f"{self.message} (until that is mended, {self.outcome})"


def chain_of(name: str, parents: Parents) -> list[str]:
    """Return the share's name, followed by those of its ancestors.

    The chain ends at a root, a missing parent or a cycle, and at the latest one level past the greatest depth.
    """
    chain = [name]
    while (parent := parents[chain[-1]]) and parent in parents and parent not in chain and len(chain) <= DEEPEST:
        chain.append(parent)
    return chain


def broken_links(parents: Parents) -> dict[str, TreeProblem]:
    """Return the problem of each share whose own `parent` cannot be used, by the share's name."""
    hint = cache(lambda missing: did_you_mean(missing, (name for name in parents if parents[name] != missing)))
    problems = {}
    for name, parent in parents.items():
        chain = chain_of(name, parents)
        if parent and parent not in parents:
            message = f'the parent "{parent}" of "{name}" does not exist{hint(parent)}'
            problems[name] = TreeProblem("MissingParent", message)
        elif len(chain) > DEEPEST:
            problems[name] = TreeProblem("TooDeep", f'"{name}" is more than {DEEPEST} levels deep')
        elif parents[chain[-1]] == name:
            problems[name] = TreeProblem("Cycle", f"the parents form a cycle: {' -> '.join((*chain, name))}")
    return problems


def no_quota(root: str, outcome: str = OWN_QUOTA_ONLY) -> TreeProblem:
    return TreeProblem("NoQuota", f'no share under "{root}" has a quota', outcome)
