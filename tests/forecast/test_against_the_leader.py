"""The forecast and the preview, against what the production leader then does with every policy kind on."""

import copy
import os
from datetime import timedelta

import pytest

from tests.queue.all_kinds import TURN, AllKinds
from tests.queue.test_all_kinds import settle
from tests.support.offline import context_of
from webhook.forecast.forecast import forecast
from webhook.forecast.preview import preview
from webhook.queue.record import stored_history

SEEDS = range(int(os.environ.get("FIRST_SEED", 0)), int(os.environ.get("SEEDS", 8)))


class Punctual(AllKinds):
    """Kubernetes and the leader take no time, and every pod runs to its limit."""

    def limit_time(self, work):
        work.spec.pop("activeDeadlineSeconds", None)
        # A sweep's next pod races with the cycle that its last one's end sets off, so either order is right.
        work.kind, work.completions = "Pod" if work.kind == "Pod" else "Job", work.pods
        if work.kind == "Job":  # Its pods are as its template says.
            work.template["metadata"].pop("annotations", None)
        seconds = self.rng.randint(TURN.seconds, 12 * TURN.seconds)
        work.template["spec"] |= {"activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 0}

    def round(self):
        """As in a real cluster, a pod takes longer to stop than the controllers and the leader take to act."""
        before = self.truth.cluster.changes
        self.kubernetes.run_controllers()
        self.lead()
        self.kubernetes.run_scheduler()
        if before == self.truth.cluster.changes:
            self.kubernetes.run_kubelets()

    def ends(self):
        running = (pod for pod in self.truth.cluster.device_pods.values() if pod.node and not pod.deleting)
        return {pod.key: pod.started + timedelta(seconds=pod.spec.deadline_seconds) for pod in running}

    def run_for(self, length):
        """Stops before and at each end of a pod, and at each full minute for the queue's own timers."""
        until = self.now + length
        while self.now < until:
            ends = self.ends()
            soon = (end - timedelta(seconds=9) for end in ends.values())
            minute = self.now.replace(second=0) + timedelta(minutes=1)
            self.record_usage(
                min(moment for moment in (*ends.values(), *soon, minute, until) if moment > self.now) - self.now
            )
            for key in (key for key, end in ends.items() if end <= self.now):
                self.kubernetes.succeed(self.kubernetes.work_of[key], key)
            settle(self)

    def private_context(self, policies=None):
        """As a command would read it."""
        self.change_leader()
        settle(self)
        context = context_of(policies or self.policies, [])
        return context.with_policies(context.policies, self.truth.cluster.copied())


def busy_world(seed):
    world = Punctual(seed)
    for _ in range(6):
        for _ in range(world.rng.randint(2, 6)):
            world.arrive()
            world.now += timedelta(seconds=1)
            settle(world)
        world.run_for(TURN)
    return world


def name_of(work):
    return work.namespace, work.name


@pytest.mark.parametrize("seed", SEEDS)
def test_no_workload_starts_later_than_its_estimate(seed):
    world = busy_world(seed)
    context = world.private_context()
    context.cluster.past_usage = world.cluster.past_usage
    waiting = {id: workload.subjects[0] for id, workload in world.index.lines.workloads.items()}
    ahead = forecast(context, world.history.forked(), world.now, steps=10**9)
    promised = {id: start for id, start in ahead.starts.items() if id in waiting and start < world.now + 24 * TURN}
    late = {}
    for id, start in sorted(promised.items(), key=lambda pair: pair[1]):
        world.run_for(start + TURN / 5 - world.now)
        bound = [
            moment
            for key, moment in world.kubernetes.bound_at.items()
            if moment >= ahead.start and key.startswith(waiting[id].key)
        ]
        if id in world.index.lines.workloads and not bound:
            late[waiting[id].key] = start
    assert not late


def edited(world):
    """Quota moves between two teams, and some of the queue's rules change."""
    rng, policies = world.rng, copy.deepcopy(world.policies)
    by_name = {each["metadata"]["name"]: each["spec"] for each in policies if each["kind"] == "FairShare"}
    giver, taker = (by_name[name]["quotas"][0] for name in rng.sample(["a", "b", "c"], 2))
    taker["nominal"], giver["nominal"] = taker["nominal"] + giver["nominal"] + rng.choice([0, 8]), 0
    by_name["root"] |= {"reclaim": "Evict", "minRuntime": None, "preempt": rng.choice(["Never", "LowerPriority"])}
    by_name["b"]["stopPolicy"] = rng.choice(["None", "None", "Hold", "HoldAndDrain"])
    return policies


@pytest.mark.parametrize("seed", SEEDS)
def test_a_preview_names_exactly_what_the_leader_then_does(seed, monkeypatch):
    monkeypatch.setattr("tests.queue.test_all_kinds.check_limits", lambda world: None)  # They are being changed.
    world = busy_world(seed)
    policies, kubernetes = edited(world), world.kubernetes
    context = world.private_context(policies)
    context.cluster.past_usage = world.cluster.past_usage
    foreseen = preview(context, world.context.policies, stored_history(context.cluster), world.now)
    running = {key for key, pod in world.truth.cluster.device_pods.items() if not pod.is_queued}
    bound_before = set(kubernetes.bound_at)

    world.apply_policies(*policies)
    kubernetes.context = world.truth.with_policies(world.context.policies)
    settle(world)

    def works(changes):
        by_name = {name_of(work): work for work in kubernetes.works}
        return {
            name_of(by_name.get((namespace, name)) or kubernetes.work_of[f"{namespace}/{name}"])
            for _, namespace, name, _ in changes
        }

    stopped = {name_of(kubernetes.work_of[key]) for key in running if key not in world.manifests}
    new_pods = (kubernetes.bound_at.keys() - bound_before - running) & world.manifests.keys()
    started = {name_of(kubernetes.work_of[key]) for key in new_pods}
    assert (works(foreseen.stops), works(foreseen.starts)) == (stopped, started)
