"""What must hold with every policy kind on at once. SEEDS=500 runs more."""

import math
import os
from collections import Counter

import pytest

from tests.queue.all_kinds import MIN_RUNTIME, MODEL, NAMESPACES, RACK, SERVING, TEAMS, AllKinds

SEEDS = sorted({*range(int(os.environ.get("SEEDS", 10))), 35})
TURNS_WITH_ARRIVALS, MOST_TURNS = 25, 400


def is_serving(job):
    return SERVING.items() <= job.fields["labels"].items()


def model_of(node, cluster):
    return cluster.labels.get(node, {}).get(MODEL)


def check_limits(cluster):
    own = {name: [job for job in cluster.jobs if job.namespace == name] for name in NAMESPACES}
    assert cluster.cards(cluster.jobs) <= cluster.totals["maxTotal"]
    assert all(cluster.cards(jobs) <= cluster.totals["maxPerNamespace"] for jobs in own.values())
    # A Reservation's owner may pass its quota.
    limited = [job for job in cluster.jobs if job.namespace in TEAMS or not cluster.big_is_quota]
    on_big = [job.gpus for job in limited for key in job.keys if model_of(cluster.node_of(key), cluster) == "big"]
    assert sum(on_big) <= (cluster.big_limit or math.inf)
    assert sum(cluster.cards(own[name]) for name in TEAMS) <= cluster.pool + sum(cluster.quotas.values())
    for name in TEAMS:
        assert cluster.cards(filter(is_serving, own[name])) <= cluster.quotas[name]
        if cluster.borrowing_limit is not None:
            assert cluster.cards(own[name]) <= cluster.quotas[name] + cluster.borrowing_limit


def check_groups(cluster):
    for job in (job for job in cluster.jobs if job.pods > 1):
        assert len(set(map(cluster.is_released, job.keys))) == 1, f"{job} is released in part"
        nodes = list(map(cluster.node_of, job.keys))
        assert all(nodes) or not any(nodes), f"{job} is bound in part"
        if all(nodes) and cluster.needs_rack:
            assert len({cluster.labels[name][RACK] for name in nodes}) == 1


def check_evictions(cluster):
    for job, _, when in cluster.evictions:
        assert job.namespace != "unshared"
        assert not is_serving(job)
        began = [
            cluster.bound_at[key]
            for other, key, at in cluster.evictions
            if (other, at) == (job, when) and key in cluster.bound_at
        ]
        assert not (cluster.root["minRuntime"] and began) or when - min(began) >= MIN_RUNTIME


def is_possible(job, cluster):
    """On an empty cluster, by the definitions alone."""
    most = min(cluster.totals.values())
    if (quota := cluster.quotas.get(job.namespace)) is not None:
        borrowed = 0 if is_serving(job) else cluster.borrowing_limit
        most = min(most, cluster.pool + sum(cluster.quotas.values()), most if borrowed is None else quota + borrowed)
    is_by_model = cluster.big_limit and (quota is not None or not cluster.big_is_quota)
    most_big = 0 if cluster.big_is_quota and is_serving(job) else cluster.big_limit
    room = Counter()
    for name, installed in cluster.installed[job.by_claim].items():
        labels = cluster.labels[name]
        is_over = is_by_model and labels[MODEL] == "big" and job.gpus * job.pods > most_big
        if job.fields.get("nodeSelector", {}).items() <= labels.items() and not is_over:
            domain = cluster.needs_rack and labels[RACK], is_by_model and labels[MODEL]
            room[domain] += min(installed // job.gpus, 1 if job.one_per_node else 8)
    return job.gpus * job.pods <= most and max(room.values(), default=0) >= job.pods


@pytest.mark.parametrize("seed", SEEDS)
def test_no_limit_is_passed_no_group_runs_in_part_and_nothing_waits_for_ever(seed):
    cluster = AllKinds(seed)
    for turn in range(MOST_TURNS):
        for _ in range(cluster.rng.randint(0, 4) if turn < TURNS_WITH_ARRIVALS else 0):
            cluster.arrive()
        for rounds in range(30):
            if cluster.rng.random() < 0.1:
                cluster.change_leader()
            acted = cluster.step()
            check_limits(cluster)
            check_groups(cluster)
            cluster.replace_evicted()
            if not acted:
                break
            assert rounds < 29, "the queue never comes to rest"
        # A lone pod without a share waits at the scheduler, and holds its total there until its owner gives up.
        for job in [job for job in cluster.jobs if cluster.cards([job]) and not is_possible(job, cluster)]:
            cluster.remove(job)
        is_idle = not any(cluster.node_of(key) for job in cluster.jobs for key in job.keys)
        if is_idle and turn >= TURNS_WITH_ARRIVALS:
            break
        cluster.let_a_turn_pass()
    check_evictions(cluster)
    assert not [job for job in cluster.jobs if is_possible(job, cluster)], "these wait for ever"
    assert not [job for job in cluster.refused if is_possible(job, cluster)], "these were refused wrongly"
    assert cluster.bound_at
