"""What must hold with every policy kind on at once, whatever fails and whenever. SEEDS=500 runs more."""

import math
import os
from collections import Counter
from datetime import timedelta

import pytest

from tests.queue.all_kinds import MIN_RUNTIME, MODEL, NAMESPACES, RACK, SERVING, TEAMS, TURN, AllKinds
from webhook.queue.order import early_end

SEEDS = range(int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("SEEDS", 10)))
TURNS_WITH_ARRIVALS, MOST_TURNS, MOST_ROUNDS = 20, 500, 120


def is_serving(work):
    return SERVING.items() <= work.template["metadata"]["labels"].items()


def check_limits(world):
    # A deleted pod on a lost node stops counting once its grace period is over.
    stored = world.truth.cluster.device_pods.values()
    pods = [each for each in stored if not (each.is_queued or each.key in world.kubernetes.stranded)]
    work_of = world.kubernetes.work_of

    def cards(namespaces, where=lambda each: True):
        return sum(work_of[each.key].gpus for each in pods if each.namespace in namespaces and where(each))

    assert cards(NAMESPACES) <= world.totals["maxTotal"]
    assert all(cards([name]) <= world.totals["maxPerNamespace"] for name in NAMESPACES)
    # A Reservation's owner may pass its quota.
    limited = TEAMS if world.big_is_quota else NAMESPACES
    assert cards(limited, lambda each: world.labels.get(each.node, {}).get(MODEL) == "big") <= (
        world.big_limit or math.inf
    )
    assert cards(TEAMS) <= world.pool + sum(world.quotas.values())
    cpu = sum(each.spec.requests["cpu"] for each in pods if each.namespace in TEAMS) / 1000
    assert cpu <= len(world.quotas) * (world.cpu_each or math.inf)
    for name in TEAMS:
        assert cards([name], lambda each: is_serving(work_of[each.key])) <= world.quotas[name]
        assert cards([name]) <= world.quotas[name] + (
            math.inf if world.borrowing_limit is None else world.borrowing_limit
        )


def check_harm(world):
    assert not world.kubernetes.harm
    for preemptor, victim in world.kubernetes.preempted:
        shares = {preemptor.namespace, victim.namespace} & world.quotas.keys()
        assert len(shares) < 2, f"the scheduler preempted {victim.key} for {preemptor.key}"


def check_racks(world):
    for work in (work for work in world.kubernetes.works if work.is_group and world.needs_rack):
        pods = (each for each in world.kubernetes.pods_of(work) if "deletionTimestamp" not in each["metadata"])
        assert len({world.labels[each["spec"]["nodeName"]][RACK] for each in pods if "nodeName" in each["spec"]}) < 2


def check_preemptions(world):
    kubernetes = world.kubernetes
    for stop in (stop for stop in world.stopped if stop.namespace in world.quotas):
        keys = [f"{stop.namespace}/{name}" for name, _ in stop.pods]
        assert not any(is_serving(kubernetes.work_of[key]) for key in keys)
        began = [kubernetes.bound_at[key] for key in keys if kubernetes.bound_at.get(key, stop.time) < stop.time]
        assert not (world.root["minRuntime"] and began) or stop.time - min(began) >= MIN_RUNTIME


def is_possible(work, world):
    """On an empty cluster, by the definitions alone."""
    spec, pods = work.template["spec"], work.pods if work.is_group else 1
    most = min(world.totals.values())
    volumes = [
        each["persistentVolumeClaim"]["claimName"] for each in spec.get("volumes", ()) if "ephemeral" not in each
    ]
    if (quota := world.quotas.get(work.namespace)) is not None:
        borrowed = 0 if is_serving(work) else world.borrowing_limit
        most = min(most, world.pool + sum(world.quotas.values()), most if borrowed is None else quota + borrowed)
        cpu = pods * int(spec["containers"][0]["resources"]["limits"]["cpu"])
        if world.cpu_each and cpu > world.cpu_each * (1 if is_serving(work) else len(world.quotas)):
            return False
    is_by_model = world.big_limit and (quota is not None or not world.big_is_quota)
    most_big = 0 if world.big_is_quota and is_serving(work) else world.big_limit
    room, per_node = Counter(), 1 if "podAntiAffinity" in spec.get("affinity", ()) else 4
    for name, installed in world.installed[work.by_claim].items():
        labels = world.labels[name]
        is_over = is_by_model and labels[MODEL] == "big" and work.gpus * pods > most_big
        is_over = is_over or (world.is_tainted and labels[MODEL] == "big" and quota is None)
        if spec.get("nodeSelector", {}).items() <= labels.items() and volumes in ([], [labels[RACK]]) and not is_over:
            room[world.needs_rack and labels[RACK], is_by_model and labels[MODEL]] += min(
                installed // work.gpus, per_node
            )
    return work.gpus * pods <= most and max(room.values(), default=0) >= pods


def settle(world):
    quiet = 0
    for _ in range(MOST_ROUNDS):
        before = world.truth.cluster.changes
        world.round()
        check_limits(world)
        check_harm(world)
        quiet = quiet + 1 if before == world.truth.cluster.changes else 0
        if quiet == (4 if world.trouble else 2):
            return
    raise AssertionError("the queue never comes to rest")


def unfinished(world):
    """Pods that can never run still use their namespace's ResourceQuota, so its other work may have to wait."""
    works = [work for work in world.kubernetes.works if work.gpus and not work.is_over]
    blocked = {work.namespace for work in works if work.kind != "Job" and not is_possible(work, world)}
    blocked &= world.kubernetes.most_pods.keys()
    return [work for work in works if is_possible(work, world) and work.namespace not in blocked]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_limit_is_passed_no_job_is_harmed_and_all_that_can_run_finishes(seed, monkeypatch):
    if seed % 2:  # These queues are short, so cycles would not end early otherwise.
        monkeypatch.setattr(early_end, "LEAST_FAILED_TURNS", 1)
        monkeypatch.setattr(early_end, "GAP_PER_TURN", timedelta(seconds=1))
        monkeypatch.setattr(early_end, "LONGEST_GAP", timedelta(seconds=2))
    world = AllKinds(seed)
    rng, kubernetes = world.rng, world.kubernetes
    for turn in range(MOST_TURNS):
        is_busy = turn < TURNS_WITH_ARRIVALS
        world.trouble = rng.choice([0, 0.05, 0.2]) if is_busy else 0
        for _ in range(rng.randint(0, 3) if is_busy else 0):
            world.arrive()
        if is_busy and rng.random() < 0.3:
            world.add_neighbour()
        if is_busy and rng.random() < 0.3:
            world.administer()
        if is_busy and rng.random() < 0.4:
            world.edit_a_job()
        if is_busy and rng.random() < (0.5 if kubernetes.lost_nodes else 0.15):
            world.lose_or_mend_a_node()
        if turn == TURNS_WITH_ARRIVALS:
            world.mend_everything()
        if is_busy and rng.random() < 0.3 and (bound := [key for key in kubernetes.bound_at if key in world.manifests]):
            kubernetes.lose(rng.choice(bound))
        settle(world)
        world.trouble = 0
        settle(world)
        check_racks(world)
        if not (is_busy or unfinished(world)):
            break
        world.record_usage(TURN)
        kubernetes.finish_a_turn()
    check_preemptions(world)
    assert not unfinished(world), "these wait for ever"
    assert not [work for work in kubernetes.refused if is_possible(work, world)], "these were refused wrongly"
    assert any(work.done for work in kubernetes.works)
