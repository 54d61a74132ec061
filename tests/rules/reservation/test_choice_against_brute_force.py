"""On small random clusters, the held nodes are compared with every set of nodes. SEEDS=5000 runs more cases."""

import os
import random
from itertools import combinations, count, product
from typing import NamedTuple

import pytest

from tests.rules.reservation.nightly import at, nightly, report, running
from tests.rules.reservation.racks import BLOCK, ONE_BLOCK, ONE_RACK, RACK, Leader
from tests.support.builders import node
from tests.support.offline import NOW, context_of
from webhook.conflicts.reservation_risks import reservation_reports
from webhook.model import budget

SEEDS = range(int(os.environ.get("SEEDS", "150")))
REQUIRING = [[ONE_RACK], [ONE_RACK, BLOCK], [ONE_RACK, ONE_BLOCK], [RACK, ONE_BLOCK]]
START = 60


def once(name="once", **spec):
    """A single window, which is far quicker to read than a schedule."""
    return nightly(name, schedule=None, start=at(START).isoformat(), **spec)


class Machine(NamedTuple):
    name: str
    labels: dict
    pods: int
    free_at: int
    """In minutes."""

    def node(self, **fields):
        return node(self.name, gpus=8 * self.pods, labels=self.labels, **fields)

    def objects(self):
        busy = running(self.name, 8 * self.pods, since=0, activeDeadlineSeconds=60 * self.free_at)
        return [self.node(), busy] if self.free_at else [self.node()]


def random_machines(rng, sizes=(1,), most=8):
    def labels():
        drawn = {"rack": rng.choice("abc"), "block": rng.choice("12")}
        return {key: value for key, value in drawn.items() if rng.random() < 0.9}

    names = (f"n{number}" for number in range(rng.randint(2, most)))
    return [Machine(name, labels(), rng.choice(sizes), rng.choice([0, 0, 20, 40, 90, 200])) for name in names]


def objects_of(machines):
    return [obj for machine in machines for obj in machine.objects()]


def room(machines):
    return sum(machine.pods for machine in machines)


def is_usable(machines, levels):
    """A group has each required label, and one value of the first required level and of all wider ones."""
    for position, level in enumerate(levels):
        values = {machine.labels.get(level["key"]) for machine in machines}
        if level.get("required") and None in values:
            return False
        if len(values) > 1 and any(tighter.get("required") for tighter in levels[: position + 1]):
            return False
    return True


def usable_sets(machines, levels):
    sets = (chosen for size in range(len(machines) + 1) for chosen in combinations(machines, size))
    return [chosen for chosen in sets if is_usable(chosen, levels)]


def names_of_usable_sets(machines, levels, size):
    return [{machine.name for machine in option} for option in usable_sets(machines, levels) if len(option) == size]


def spread(machines, levels):
    """How many domains of the widest preferred level they span. Without its label, a tighter one tells."""
    preferred = []
    for level in levels:
        if level.get("required"):
            break
        preferred.insert(0, level["key"])

    def domain(machine):
        return next(((key, machine.labels[key]) for key in preferred if key in machine.labels), machine.name)

    return len(set(map(domain, machines))) if preferred else 0


def free_at(machines):
    return max(machine.free_at for machine in machines)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_usable_set_of_nodes_is_better(seed):
    rng = random.Random(seed)
    sizes, levels = rng.choice([(1,), (1, 1, 2, 3)]), rng.choice([*REQUIRING, [RACK], [RACK, BLOCK]])
    machines, pods = random_machines(rng, sizes), rng.randint(1, 4)
    reservation, sets = once(pods=pods, keepTogether=levels), usable_sets(machines, levels)
    found = report(reservation, objects_of(machines))
    chosen = [machine for machine in machines if machine.name in found.nodes]
    enough = [option for option in sets if room(option) >= pods]

    assert is_usable(chosen, levels)
    assert min(room(chosen), pods) == min(max(map(room, sets)), pods)
    for risks in (found.risks, report(reservation, objects_of(machines), minutes=-300).risks):
        assert ("NotEnoughNodes" in [risk.reason for risk in risks]) == (not enough)
    assert report(reservation, objects_of(rng.sample(machines, len(machines)))).nodes == found.nodes
    if not enough:
        return
    assert all(room(chosen) - machine.pods < pods for machine in chosen)

    def rank(option):
        """Past the widest preferred level the choice is greedy, so the rest is exact only where that is simple."""
        first = free_at(option) > START, spread(option, levels)
        if levels == [RACK, BLOCK] or first[1] > 1:
            return first
        return *first, len(option), free_at(option) if sizes == (1,) else 0

    assert rank(chosen) == min(map(rank, enough))


@pytest.mark.parametrize("seed", SEEDS)
def test_two_overlapping_reservations_are_both_met_if_they_can_be(seed):
    rng = random.Random(seed)
    machines, level = random_machines(rng, most=7), rng.choice([ONE_RACK, ONE_BLOCK])
    asked = [(rng.randint(1, 3), rng.choice([[], [level], [level]])) for _ in range(2)]
    policies = [once(f"r{number}", pods=pods, keepTogether=levels) for number, (pods, levels) in enumerate(asked)]
    options = [names_of_usable_sets(machines, levels, pods) for pods, levels in asked]
    first, second = reservation_reports(context_of(policies, objects_of(machines)), NOW)

    assert not set(first.nodes) & set(second.nodes)
    assert (set(first.nodes) in options[0]) == bool(options[0])
    if options[0]:
        assert (set(second.nodes) in options[1]) == any(not ours & theirs for ours, theirs in product(*options))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_hold_gives_up_a_working_node_only_to_be_whole_again(seed):
    rng = random.Random(seed)
    machines, levels, pods = random_machines(rng), rng.choice(REQUIRING), rng.randint(2, 3)
    policies = [once(pods=pods, keepTogether=levels)]
    leaders = [Leader(policies, objects_of(machines), forgets) for forgets in (False, True)]
    (before,) = {frozenset(leader.reconcile(-50)[0].split()) for leader in leaders}
    failed = set()
    for minutes in range(-40, 40, 10):
        changed = rng.choice(machines)
        failed ^= {changed.name}
        for leader in leaders:
            leader.apply(changed.node(ready=changed.name not in failed))
            leader.reconcile(minutes)
        # Once the grace is over, both leaders agree, and neither changes its mind.
        (after,) = {frozenset(leader.reconcile(minutes + later)[0].split()) for later in (5, 6) for leader in leaders}
        working = [machine for machine in machines if machine.name not in failed]
        whole = names_of_usable_sets(working, levels, pods)
        kept = before - failed

        assert after in whole or not whole
        if not whole or any(kept <= option for option in whole):
            assert kept <= after
        before = after


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_nodes_that_change_during_a_choice_leave_a_usable_hold(seed, monkeypatch):
    monkeypatch.setattr(budget, "PAUSE_EVERY", 0)
    rng, pauses = random.Random(seed), count()
    machines, levels = {machine.name: machine for machine in random_machines(rng)}, rng.choice(REQUIRING)
    context = context_of([once(pods=2, keepTogether=levels)], objects_of(machines.values()))

    def change_a_node():
        if next(pauses) < 50:
            changed = rng.choice(random_machines(rng))
            context.cluster.remove("Node", changed.name)
            machines.pop(changed.name, None)
            if rng.random() < 0.8:
                machines[changed.name] = changed
                context.cluster.apply(changed.node())

    reservation_reports(context, NOW, change_a_node)
    (found,) = reservation_reports(context, at(1))
    assert is_usable([machines[name] for name in found.nodes], levels)
    assert (len(found.nodes) == 2) == bool(names_of_usable_sets(machines.values(), levels, 2))
