"""The leader on a plain cluster in memory, together with the stand-in controllers."""

import random
from collections import Counter
from datetime import timedelta

from tests.queue.kubernetes import Kubernetes, Work
from tests.queue.simulation import Simulation
from tests.support.builders import pod


class WithControllers(Simulation):
    def __init__(self, policies, nodes, most_pods=(), pods_per_sync=10**9, seed=0):
        super().__init__(policies, nodes)
        self.kubernetes = Kubernetes(self.api, self.context, random.Random(seed))
        self.kubernetes.most_pods, self.kubernetes.pods_per_sync = dict(most_pods), pods_per_sync
        self.kubernetes.run_controllers()
        self.requeues = Counter()
        """How often each object was suspended, by its name and the cause."""

    def job(self, name, gpus, pods=1, completions=None, turns=1, namespace="a", fields=(), **spec):
        template = pod(namespace=namespace, gpus=gpus, **dict(fields))
        work = Work("Job", name, template, gpus, pods, completions or pods, turns, spec=spec)
        self.kubernetes.submit(work)
        return work

    def run_seconds(self, count):
        for _ in range(count):
            stops = [requeue.stop for requeue in self.cycle().requeues]
            self.requeues.update((stop.owner and stop.owner.name, stop.message) for stop in stops)
            self.kubernetes.run_controllers()
            self.kubernetes.run_scheduler()
            self.kubernetes.run_kubelets()
            self.now += timedelta(seconds=1)

    def finish_a_turn(self, seconds=12, minutes=4):
        self.run_seconds(seconds)
        self.now += timedelta(minutes=minutes)
        self.kubernetes.finish_a_turn()
