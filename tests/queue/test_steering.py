"""What the scheduler is told of each pod, so that none takes another's room and none preempts another share's pod."""

import random
from datetime import timedelta

import pytest

from tests.queue.simulation import UNSCHEDULABLE, Simulation, cohort, in_group, nominations, pins_of, releases, team
from tests.support.builders import container, device_class, gpus, node, policy, request, resource_slice, template
from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of
from webhook.kube.transport import ApiError
from webhook.model.nodes.node import HOSTNAME_LABEL

HUNGRY = {"containers": [container(gpus=1, limits={"cpu": "30"})]}


def teams(*policies, nodes=3, **root):
    hardware = [node(f"n{at}", gpus=8, labels={"zone": "a" if at else "b"}) for at in range(nodes)]
    return Simulation([cohort(**root), *(team(name, 100) for name in "abc"), *policies], hardware)


def namespaces(plan):
    return {key.partition("/")[0] for key in releases(plan)}


def test_pods_that_could_swap_places_are_left_to_the_scheduler():
    queue = teams()
    queue.submit("a", times=4)
    queue.submit("b", times=2, **in_group("job", 2))
    plan = queue.plan()
    assert (len(releases(plan)), nominations(plan)) == (6, {})


@pytest.mark.parametrize(
    "other",
    [{"gpus": 8}, HUNGRY, {"nodeSelector": {"zone": "a"}}, {"gpus": 8, "schedulingGates": []}],
    ids=["larger", "more CPU", "fewer nodes", "larger and on its way"],
)
def test_one_pod_that_differs_gets_the_others_their_nodes(other):
    queue = teams()
    queue.submit("b", **other)
    alike = [queue.submit("a") for _ in range(4)]
    assert set(alike) <= nominations(queue.plan()).keys()


@pytest.mark.parametrize(("policies", "nodes"), [([policy("Placement")], 1), ([], 3)], ids=["Pack", "a share alone"])
def test_only_a_placement_packs(policies, nodes):
    queue = teams(*policies)
    queue.submit("a", times=3)
    queue.submit("a", 5)
    assert len(set(nominations(queue.plan()).values())) == nodes


def test_under_pack_a_service_still_uses_two_nodes():
    queue = teams(policy("Placement"))
    queue.submit("a", times=4, controller="web", controller_kind="ReplicaSet")
    assert len(set(nominations(queue.plan()).values())) == 2


@pytest.mark.parametrize(("pods", "roams"), [(6, True), (7, False)])
def test_pods_of_different_sizes_roam_while_there_is_room_for_as_many_of_the_largest(pods, roams):
    queue = teams()
    queue.submit("a", 4)
    queue.submit("b", times=pods - 1)
    plan = queue.plan()
    assert (len(releases(plan)), len(nominations(plan))) == (pods, 0 if roams else pods)


@pytest.mark.parametrize(("cores", "roams"), [(4, True), (9, False)])
def test_pods_with_claims_roam_if_their_nodes_would_hold_them_at_the_largest_requests(cores, roams):
    hardware = [device_class(), node("n0", cpu="16"), resource_slice("n0", gpus(2)), node("bare", cpu="64")]
    queue = Simulation([cohort(), team("a", 100)], [*hardware, template(request(), name="one", namespace="a")])
    claim = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}
    for cpu in (1, cores):
        queue.submit("a", containers=[container(limits={"cpu": str(cpu)})], **claim)
    plan = queue.plan()
    assert (len(releases(plan)), len(nominations(plan))) == (2, 0 if roams else 2)


def test_nothing_takes_the_room_to_spare_until_roaming_pods_of_different_sizes_are_bound():
    queue = teams()
    roaming = [queue.submit("a", 1), queue.submit("a", 8)]
    queue.step(bind=False)
    queue.submit("b", 4, times=3)
    waiting = queue.submit("c", 8)
    plans = [queue.cycle() for _ in range(3)]
    assert not any(plan.starts or plan.nominations for plan in plans)
    assert plans[0].observed.overtaken == plans[2].observed.overtaken
    for key in roaming:
        queue.bind(key)
    assert len(releases(queue.cycle())) > 1
    assert queue.cluster.pods[waiting].is_queued or queue.cluster.pods[waiting].nominated


@pytest.mark.parametrize(("is_answered", "seconds"), [(True, 15), (False, 1)], ids=["never bound", "gate stays on"])
def test_roaming_pods_that_get_nowhere_hold_up_others_only_briefly(is_answered, seconds):
    def time_out(verb, kind, key):
        if key in roaming and not is_answered:
            raise ApiError(504, "Timeout", "no answer")

    queue = teams()
    roaming, queue.api.on_write = [queue.submit("a", 1), queue.submit("a", 8)], time_out
    queue.cycle()
    queue.submit("b", 4, times=2)
    assert not namespaces(queue.cycle())
    queue.now += timedelta(seconds=seconds)
    assert namespaces(queue.cycle()) == {"b"}


def test_roaming_pods_hold_up_nobody_while_there_is_room_to_spare():
    queue = teams(nodes=10)
    for size in (1, 2):
        queue.submit("a", size)
    queue.cycle()
    queue.submit("b", nodeSelector={"zone": "b"})
    assert namespaces(queue.cycle()) == {"b"}


@pytest.mark.parametrize("policies", [[], [policy("Placement", strategy="Scheduler")]], ids=["share", "Placement"])
def test_a_group_does_not_rely_on_room_to_spare(policies):
    queue = teams(*policies)
    queue.submit("b")
    queue.submit("a", 8, times=2, **in_group("job", 2))
    assert len(nominations(queue.plan())) == 3


def test_pods_that_roam_find_room_whichever_nodes_the_scheduler_picks():
    mixed = 0
    for seed in range(60):
        rng, queue = random.Random(seed), teams(nodes=6)
        for _ in range(4):
            for _ in range(rng.randint(2, 5)):
                limits = {"cpu": str(rng.choice((1, 2, 6)))}
                queue.submit(rng.choice("abc"), containers=[container(gpus=rng.choice((1, 2, 4)), limits=limits)])
            queue.step(bind=False)
            unbound = [each for each in queue.running() if not each.node]
            roaming = [each for each in unbound if not each.nominated]
            if len({each.spec for each in roaming}) > 1 and rng.random() < 0.7:
                mixed += 1
                for each in (each for each in unbound if each.nominated):
                    queue.bind(each.key)
                for each in rng.sample(roaming, len(roaming)):
                    needs, names = requirements_of(each, queue.cluster), rng.sample(range(6), 6)
                    fits = (fit(needs, queue.cluster, among=queue.cluster.nodes.named([f"n{at}"])) for at in names)
                    on = next((result.node for result in fits if result.node), "")
                    assert on, seed
                    queue.edit(each.key, "spec", nodeName=on)
    assert mixed > 40


def test_a_group_waits_until_pods_of_another_size_that_could_land_anywhere_are_bound():
    queue = teams()
    roaming = queue.submit("a")
    queue.step(bind=False)
    group = [queue.submit("b", 8, **in_group("job", 2)) for _ in range(2)]
    later = queue.submit("c")
    assert [namespaces(queue.cycle()) for _ in range(3)] == [{"c"}, set(), set()]
    assert all(queue.cluster.pods[key].nominated for key in (*group, later))
    queue.bind(roaming)
    assert namespaces(queue.cycle()) == {"b"}


def test_a_group_does_not_wait_for_a_pod_whose_release_is_held_up():
    def time_out(verb, kind, key):
        if (verb, key) == ("patch", slow):
            raise ApiError(504, "Timeout", "no answer")

    queue = teams()
    slow, queue.api.on_write = queue.submit("a", nodeSelector={"zone": "a"}), time_out
    queue.cycle()
    queue.submit("b", 8, times=2, **in_group("job", 2))
    assert [namespaces(queue.cycle()) for _ in range(2)] == [set(), {"b"}]


def test_a_pod_that_the_scheduler_turns_away_holds_up_a_group_only_until_it_is_taken_back():
    queue = teams()
    stuck = queue.submit("a", nodeSelector={"zone": "a"})
    queue.step(bind=False)
    queue.edit(stuck, "status", conditions=UNSCHEDULABLE)
    queue.submit("b", 8, times=2, **in_group("job", 2))
    assert not queue.step()
    queue.now += timedelta(seconds=16)
    assert namespaces(queue.cycle()) == {"b"}


def outranked():
    """Only n1 and n2 are empty."""
    queue = teams()
    queue.start("c", 4, on="n0")
    return queue


def test_a_pod_that_outranks_another_shares_is_nominated_before_it_is_pinned_and_released():
    queue = outranked()
    urgent = queue.submit("a", 8, priority=1, controller="web", controller_kind="ReplicaSet")
    first = queue.cycle()
    assert (releases(first), queue.cluster.pods[urgent].nominated) == ({}, "n1")
    assert pins_of(queue.cycle()) == {urgent: {HOSTNAME_LABEL: ("n1",)}}


def test_it_stays_gated_if_its_room_is_taken_meanwhile_and_loses_its_nomination():
    queue = outranked()
    urgent = queue.submit("a", 8, priority=1)
    queue.cycle()
    for name in ("n1", "n2"):
        queue.start("b", on=name)
    assert (releases(queue.cycle()), queue.cluster.pods[urgent].nominated) == ({}, "")


def test_a_bare_pod_may_also_go_to_nodes_without_such_pods_since_nothing_would_replace_it():
    queue = outranked()
    urgent = queue.submit("a", 8, priority=1)
    queue.cycle()
    assert pins_of(queue.cycle()) == {urgent: {HOSTNAME_LABEL: ("n1", "n2")}}


@pytest.mark.parametrize(
    ("namespace", "fields"), [("a", {}), ("a", {"priority": 1, "preemptionPolicy": "Never"}), ("c", {"priority": 1})]
)
def test_a_pod_that_could_not_preempt_another_shares_is_not_pinned(namespace, fields):
    queue = outranked()
    key = queue.submit(namespace, 8, **fields)
    assert pins_of(queue.cycle()) == {key: {}}


def test_a_pod_whose_nomination_is_refused_is_still_pinned_and_released():
    def refuse(verb, kind, key):
        if verb == "status":
            raise ApiError(403, "Forbidden", "no")

    queue = outranked()
    urgent, queue.api.on_write = queue.submit("a", 8, priority=1), refuse
    queue.cycle()
    assert HOSTNAME_LABEL in pins_of(queue.cycle())[urgent]


def test_a_new_leader_takes_back_the_nomination_of_a_pod_that_must_wait():
    queue = teams(nodes=1)
    queue.start("b", 8, on="n0")
    queue.edit(key := queue.submit("a"), "status", nominatedNodeName="n0")
    queue.change_leader()
    queue.cycle()
    assert not queue.cluster.pods[key].nominated


def test_a_released_pod_that_may_not_preempt_does_not_block_a_node_that_it_has_lost():
    queue = teams(nodes=1)
    queue.start("b", 1, on="n0")
    key = queue.submit("a", 8, preemptionPolicy="Never", schedulingGates=[])
    queue.edit(key, "status", nominatedNodeName="n0", conditions=UNSCHEDULABLE)
    queue.cycle()
    assert not queue.cluster.pods[key].nominated


def test_lower_priorities_of_other_shares_keep_off_nodes_on_which_a_pending_pod_would_preempt_them():
    queue = teams(nodes=1, whenNoRoom="Release")
    queue.start("a", 4, on="n0", priority=1)
    pending = queue.submit("a", 8, priority=1)
    queue.step()
    low, equal = queue.submit("b"), queue.submit("c", priority=1)
    queue.step()
    assert (queue.released, queue.reason(low).code) == ([pending, equal], "kept")


def test_pods_with_alike_claims_are_left_to_the_scheduler_too():
    hardware = [node(), device_class(), resource_slice("node", gpus(4)), template(namespace="a")]
    queue = Simulation([cohort(), team("a", 8)], hardware)
    queue.submit("a", 0, templates=["template"], times=3)
    plan = queue.plan()
    assert (len(releases(plan)), nominations(plan)) == (3, {})


@pytest.mark.parametrize("seed", range(60))
def test_whichever_node_the_scheduler_picks_no_group_or_outranking_pod_is_left_without_room(seed):
    """The scheduler takes a nominated node if it can, and keeps it from pods of no higher priority."""
    rng = random.Random(seed)
    queue = teams(nodes=rng.randint(2, 5))
    queue.start("c", on="n0")
    for turn in range(12):
        size, pods = rng.choice((1, 1, 1, 2, 4, 8)), rng.choice((1, 1, 1, 2))
        own = container(gpus=size, limits={"cpu": str(rng.choice((1, 1, 1, 16)))})
        group = in_group(f"job-{turn}", pods) if pods > 1 else {}
        queue.submit(rng.choice("ab"), containers=[own], times=pods, priority=rng.choice((0, 0, 0, 1)), **group)
        queue.cycle()
        pending = [each for each in queue.running() if not each.node]
        for each in rng.sample(pending, rng.randint(0, len(pending))):
            free = queue.cluster.availability.fork()
            for other in queue.cluster.unbound_device_pods.values():
                if other.nominated and other.key != each.key and other.spec.priority >= each.spec.priority:
                    free.occupy(other.nominated, other.spec.requests)
            needs, named = requirements_of(each, queue.cluster), queue.cluster.nodes.named
            nodes = [f"n{at}" for at in range(5) if fit(needs, queue.cluster, None, free, named([f"n{at}"])).node]
            assert nodes or not (each.labels or each.spec.priority), f"{each.key} has lost its room"
            if nodes:
                queue.edit(each.key, "spec", nodeName=each.nominated if each.nominated in nodes else rng.choice(nodes))
    assert len(queue.running()) > 1
