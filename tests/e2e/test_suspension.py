"""Jobs wait suspended, between a real API server and a real Job controller, and the gate stays the lock."""

import json
import subprocess

import pytest

from tests.e2e.reservations import in_seconds, sleep_until
from tests.support.builders import workload
from tests.support.helm import NAMESPACE as OWN_NAMESPACE
from tests.support.helm import render
from tests.support.live_cluster import AUTO_GROUPS, TENANT, A, B, gang, job, on_both_routes, root, share
from tests.support.offline import gpuwarden
from tests.support.warden import COMMAND
from tests.support.workloads import controlled_by
from webhook.adapters.marks import GRANT, PAUSED, QUEUED
from webhook.model.pods.pod import STAND_IN_LABEL, WAIT_REASON

FULL = "uses 4 of 4"


@pytest.fixture
def team(cluster):
    """Team A may use 4 GPUs of a node's 8, so that nothing but the queue keeps it from the rest."""
    cluster.add_nodes("n1", 8)
    cluster.enforce(share(A, 4, parent=None), AUTO_GROUPS)
    return cluster


def as_tenant(cluster, *args, **options):
    return cluster.plane.kubectl(TENANT, "--namespace", A, *args, **options)


def tenant_patch(cluster, obj, patch, **options):
    return as_tenant(cluster, "patch", obj["kind"], obj["metadata"]["name"], "-p", json.dumps(patch), **options)


def annotated(obj, annotations):
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def is_complete(cluster, a_job):
    return "completionTime" in cluster.get(a_job)["status"]


@on_both_routes
def test_a_job_waits_without_pods_says_why_and_completes_once_there_is_quota(team):
    first = team.start(team.pod("first", 4))
    train = team.queue(gang(team.pod("train", 2), 2), FULL)
    assert team.is_suspended(train)
    team.wait(lambda: FULL in team.annotations(train)[WAIT_REASON])
    status = json.loads(gpuwarden("status", "--kubeconfig", team.plane.kubeconfig, "-o", "json").stdout)
    assert [(each["kind"], each["name"], each["share"]) for each in status["queue"]] == [("Job", "train", A)]

    team.finish(first)
    team.wait_until_running(train, 2)
    assert team.annotations(train).keys() == {GRANT}
    team.finish(train)
    team.wait(lambda: is_complete(team, train))
    assert team.failures(train) == []


def test_time_in_the_queue_does_not_count_towards_a_deadline(team):
    first = team.start(team.pod("first", 4))
    past_deadline = in_seconds(6)
    train = team.queue(job(team.pod("train", 4), activeDeadlineSeconds=4), FULL)
    sleep_until(past_deadline)
    team.finish(first)
    team.wait_until_running(train)
    assert team.failures(train) == []


def set_resource_quota(cluster, **hard):
    quota = cluster.create({"kind": "ResourceQuota", "metadata": {"name": "q", "namespace": A}, "spec": {"hard": hard}})
    cluster.wait(lambda: cluster.get(quota)["status"]["used"])


def test_a_small_job_runs_behind_a_group_that_lacks_both_room_and_resource_quota(cluster):
    cluster.add_nodes("n1", 8)
    cluster.start(cluster.pod("notebook", 1, B))
    set_resource_quota(cluster, pods="8")
    cluster.enforce(share(A, 8, parent=None), AUTO_GROUPS)
    cluster.queue(gang(cluster.pod("large"), 8))
    small = cluster.start(gang(cluster.pod("small"), 4), 4)
    assert cluster.get(small)["metadata"]["generation"] == 2, "it was resumed once, and never suspended again"


def test_a_group_is_not_resumed_into_a_resource_quota_that_a_sweep_is_filling(cluster):
    cluster.add_nodes("n1 n2 n3 n4 n5 n6", 8)
    set_resource_quota(cluster, pods="40")
    cluster.enforce(share(A, 48, parent=None), AUTO_GROUPS)
    sweep = cluster.create(job(cluster.pod("sweep"), 40, completions=100))
    train = cluster.create(gang(cluster.pod("train"), 16))
    cluster.wait_until_running(sweep, 40)
    cluster.wait_until_told(train, "ResourceQuota")
    assert cluster.get(train)["metadata"]["generation"] == 1, "it was never resumed"


@on_both_routes
def test_two_groups_that_each_fit_a_resource_quota_take_turns(cluster):
    cluster.add_nodes("n1 n2", 8)
    set_resource_quota(cluster, cpu="10")
    cluster.enforce(share(A, 16, parent=None), AUTO_GROUPS)
    one, two = (cluster.create(gang(cluster.pod(name, limits={"cpu": "1"}), 8)) for name in ("one", "two"))
    cluster.wait_until_running(one, 8)
    cluster.wait_until_told(two, "ResourceQuota")
    assert cluster.is_suspended(two)
    cluster.finish(one)
    cluster.wait_until_running(two, 8)


@on_both_routes
def test_a_sweep_uses_what_is_free_pod_by_pod(team):
    three, one = team.start(job(team.pod("three"), 3), 3), team.start(team.pod("one"))
    sweep = team.queue(job(team.pod("sweep"), 4, completions=5), FULL)
    assert team.is_suspended(sweep)
    team.finish(one)
    team.wait(lambda: team.states(sweep) == {"running": 1, "gated": 3})
    team.finish(three, 2)
    team.wait(lambda: team.states(sweep) == {"running": 3, "gated": 1})
    team.finish(sweep)
    team.wait(lambda: team.states(sweep) == {"succeeded": 3, "running": 2})


def test_a_cron_job_is_left_alone_and_its_job_waits(team):
    first = team.start(team.pod("first", 4))
    nightly = team.create(workload("CronJob", team.pod("step", 4), "nightly"))
    assert not nightly["spec"]["suspend"]
    # Its controller then makes up for the run that it has missed.
    team.patch(nightly, {"status": {"lastScheduleTime": in_seconds(-86400).isoformat()}}, subresource="status")
    (run,) = team.wait(lambda: team.plane.list("Job", A))
    team.wait_until_told(run, FULL)
    assert (team.get(run)["spec"]["suspend"], team.pods_of(nightly)) == (True, [])
    team.finish(first)
    team.wait_until_running(nightly)
    assert team.get(nightly)["metadata"]["generation"] == 1


@pytest.mark.parametrize("way", ["apply", "apply --server-side", "replace"])
def test_applying_a_job_again_neither_starts_nor_stops_it(team, way):
    def submit(manifest, verb):
        def attempt():
            result = as_tenant(team, *verb.split(), "-f", "-", input=manifest, check=False)
            # `replace` reads and then writes, and the Job's controller may write the status in between.
            return "the object has been modified" not in result.stderr and result

        result = team.wait(attempt)
        assert result.returncode == 0, result.stderr
        return team.get(manifest)

    def submit_again(manifest, round):
        """Returns whether the spec is as it was."""
        before = team.get(manifest)
        manifest = manifest | {"metadata": manifest["metadata"] | {"labels": {"round": round}}}
        if way == "replace":  # Kubernetes takes no Job without the selector and labels that it generated.
            manifest["spec"] = manifest["spec"] | {field: before["spec"][field] for field in ("selector", "template")}
        after = submit(manifest, way)
        assert after["metadata"]["labels"]["round"] == round
        return after["metadata"]["generation"] == before["metadata"]["generation"]

    first = team.start(team.pod("first", 4))
    manifests = [gang(team.pod("explicit"), 2, suspend=False), gang(team.pod("silent"), 2)]
    for stored in [submit(manifest, "create" if way == "replace" else way) for manifest in manifests]:
        team.wait_until_told(stored, FULL)
    assert [submit_again(manifest, "waiting") for manifest in manifests] == [True, True]
    assert all(map(team.is_suspended, manifests))

    team.finish(first)
    team.wait(lambda: len(team.running(*manifests)) == 4)
    pods, grants = team.uids(*manifests), [team.annotations(manifest)[GRANT] for manifest in manifests]
    assert [submit_again(manifest, "running") for manifest in manifests] == [True, True]
    team.let_the_queue_decide()
    assert (team.uids(*manifests), [team.annotations(manifest)[GRANT] for manifest in manifests]) == (pods, grants)


def test_resuming_a_job_by_hand_gains_nothing(team):
    first = team.start(team.pod("first", 4))
    train = team.queue(gang(team.pod("train", 2), 2), FULL)
    for annotations in ({}, {QUEUED: None}):
        tenant_patch(team, train, {"metadata": {"annotations": annotations}, "spec": {"suspend": False}})
        assert team.is_suspended(train)
    team.finish(first)
    team.wait_until_running(train, 2)


def test_a_job_that_is_resumed_while_mutation_passes_it_by_meets_the_gate(team):
    kind = "MutatingWebhookConfiguration"
    working = team.plane.get(kind, "gpuwarden")["webhooks"]
    first = team.start(team.pod("first", 4))
    train = team.queue(gang(team.pod("train", 2), 2), FULL)
    others = [each for each in working if not any("jobs" in rule["resources"] for rule in each["rules"])]
    team.plane.patch(kind, "gpuwarden", None, {"webhooks": others})
    try:
        team.wait(lambda: not team.patch(train, {"spec": {"suspend": False}})["spec"]["suspend"])
    finally:
        team.plane.patch(kind, "gpuwarden", None, {"webhooks": working})
    team.wait(lambda: len(team.pods_of(train)) == 2)
    team.let_the_queue_decide()
    assert team.states(train) == {"gated": 2}
    team.finish(first)
    team.wait_until_running(train, 2)


@pytest.mark.parametrize("kind", [job, gang], ids=["sweep", "group"])
def test_raising_parallelism_gains_nothing(team, kind):
    team.start(team.pod("first", 2))
    train = team.start(kind(team.pod("train"), 2, completions=2 if kind is gang else 4), 2)
    pods = team.uids(train)
    tenant_patch(team, train, {"spec": {"parallelism": 4, "completions": 4}})
    team.wait(lambda: len(team.pods_of(train)) == 4)
    team.let_the_queue_decide()
    assert (team.states(train), team.uids(train)) == ({"running": 2, "gated": 2}, pods)


def test_a_forged_grant_gains_nothing(team):
    first = team.start(job(team.pod("first", 4)))
    genuine = json.loads(team.annotations(first)[GRANT])
    copy = annotated(job(team.pod("copy", 4)), {GRANT: json.dumps(genuine)})
    as_tenant(team, "create", "-f", "-", input=copy)
    team.wait_until_told(copy := team.get(copy), FULL)
    forged = json.dumps(genuine | {"uid": copy["metadata"]["uid"], "generation": copy["metadata"]["generation"] + 1})
    tenant_patch(team, copy, {"metadata": {"annotations": {GRANT: forged}}, "spec": {"suspend": False}}, check=False)
    assert team.is_suspended(copy)
    assert GRANT not in team.annotations(copy)

    larger = json.dumps(genuine | {"pods": 2, "cards": 8})
    tenant_patch(team, first, {"metadata": {"annotations": {GRANT: larger}}}, check=False)
    assert json.loads(team.annotations(first)[GRANT]) == genuine
    # Where admission has no grant to put back, the API server itself refuses.
    own = team.create(job(team.pod("own"), suspend=True))
    refused = tenant_patch(team, own, {"metadata": {"annotations": {GRANT: forged}}}, check=False)
    assert "only gpuwarden may set" in refused.stderr


def test_a_forged_owner_reference_gains_nothing(team):
    train = team.start(gang(team.pod("train", 2), 2), 2)
    pods, member = team.uids(train), team.running(train)[0]["metadata"]
    # Without the Job's labels, its controller disowns the pod. With them, it deletes one of too many.
    for name, labels, annotations in (("stranger", {}, {}), ("twin", member["labels"], member["annotations"])):
        forged = annotated(controlled_by(team.pod(name, 2, restartPolicy="Never"), train, labels), annotations)
        created = json.loads(as_tenant(team, "create", "-f", "-", "-o", "json", input=forged).stdout)
        assert created["spec"]["schedulingGates"]
        team.let_the_queue_decide()
        assert team.states(forged).keys() <= {"gated"}
    assert team.uids(train) == pods


def test_a_job_that_its_author_suspends_is_outside_the_queue(team):
    train = team.create(gang(team.pod("train", 2), 2, suspend=True))
    other = team.start(job(team.pod("other", 4)))
    tenant_patch(team, train, {"spec": {"suspend": False}})
    team.wait_until_told(train, FULL)
    assert team.is_suspended(train)

    tenant_patch(team, other, {"spec": {"suspend": True}})
    team.wait_until_running(train, 2)
    team.finish(train)
    team.wait(lambda: is_complete(team, train))
    team.let_the_queue_decide()
    assert team.is_suspended(other)
    assert team.annotations(other) == {}
    tenant_patch(team, other, {"spec": {"suspend": False}})
    team.wait_until_running(other)


def test_a_paused_job_lets_others_pass_and_keeps_its_place(team):
    first = team.start(team.pod("first", 4))
    paused, second, third = (team.create(job(team.pod(name, 4))) for name in ("a-paused", "b-second", "c-third"))
    as_tenant(team, "annotate", "job", "a-paused", f"{PAUSED}=true")
    team.wait_until_told(paused, "paused")
    team.finish(first)
    team.wait_until_running(second)
    assert team.is_suspended(paused)
    as_tenant(team, "annotate", "job", "a-paused", f"{PAUSED}-")
    team.finish(second)
    team.wait_until_running(paused)
    assert team.is_suspended(third)


@pytest.fixture
def backlog(cluster):
    """Jobs that wait for quota, and others that their authors hold back. There is room for all."""
    cluster.add_nodes("n1 n2", 8)
    cluster.enforce(root(4), share(A), share(B))
    cluster.start(cluster.pod("first", 4, B))
    waiting = [cluster.create(job(cluster.pod("sweep"), 2)), cluster.create(cluster.pod("bare"))]
    held = [job(cluster.pod("own"), suspend=True), annotated(job(cluster.pod("paused")), {PAUSED: "true"})]
    held = list(map(cluster.create, held))
    cluster.wait(lambda: WAIT_REASON in cluster.annotations(waiting[0]))
    return waiting, held


def assert_let_go(cluster, waiting, held):
    cluster.wait(lambda: cluster.states(*waiting) == {"running": 3})
    assert not {QUEUED, WAIT_REASON} & cluster.annotations(waiting[0]).keys()
    assert all(map(cluster.is_suspended, held))


def test_deleting_its_share_resumes_a_job(cluster, backlog):
    cluster.delete(share(A))
    assert_let_go(cluster, *backlog)


def test_the_off_switch_resumes_jobs_and_suspends_no_more(cluster, backlog):
    cluster.plane.kubectl("label", "namespace", OWN_NAMESPACE, "gpuwarden.dev/off=true")
    try:
        assert_let_go(cluster, *backlog)
        assert not cluster.create(job(cluster.pod("later")))["spec"]["suspend"]
    finally:
        cluster.plane.kubectl("label", "namespace", OWN_NAMESPACE, "gpuwarden.dev/off-")


@pytest.fixture
def uninstall(cluster):
    """Stops the server, and takes away its webhooks and admission policies until the test ends."""
    kinds = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ValidatingAdmissionPolicyBinding"
    removed = []

    def uninstall():
        cluster.warden.stop()
        removed.extend(each for kind in kinds for each in cluster.plane.list(kind))
        for each in removed:
            cluster.delete(each)
        cluster.wait(lambda: not cluster.refusal(cluster.pod("any")))

    yield uninstall
    for each in removed:
        cluster.plane.create(each | {"metadata": {"name": each["metadata"]["name"]}})


def cleanup(kubeconfig):
    result = subprocess.run([*COMMAND, "cleanup", "--kubeconfig", kubeconfig], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_cleanup_resumes_jobs_while_the_webhooks_are_still_registered(cluster, backlog):
    cluster.warden.stop()
    assert cleanup(cluster.plane.kubeconfig)[-1] == "resumed 1 workload"
    (sweep, bare), held = backlog
    assert not cluster.get(sweep)["spec"]["suspend"]
    cluster.wait_until_running(bare)
    assert [cluster.is_suspended(each) and QUEUED not in cluster.annotations(each) for each in held] == [True, True]


def test_the_charts_cleanup_account_may_undo_all_that_the_queue_has_done(cluster, uninstall):
    def stand_ins():
        return cluster.plane.list("Pod", OWN_NAMESPACE, labelSelector=STAND_IN_LABEL)

    cluster.add_nodes("n1", 4, **{"karpenter.sh/nodepool": "gpu"})
    cluster.enforce(root(reclaim="Evict"), share(A), share(B, 8), AUTO_GROUPS)
    # A Job with a deadline that has run before needs its status patched.
    preempted = cluster.start(gang(cluster.pod("preempted", 2), 2, activeDeadlineSeconds=600), 2)
    cluster.start(cluster.pod("owner", 4, B))
    bare = cluster.create(cluster.pod("bare", 4, B))
    cluster.wait(lambda: cluster.is_suspended(preempted) and stand_ins())
    for obj in render("--show-only", "templates/cleanup.yaml"):
        if obj["kind"] != "Job":
            cluster.create(obj)

    uninstall()
    assert cleanup(cluster.plane.kubeconfig_for(OWN_NAMESPACE, "gpuwarden-cleanup"))[1:] == [
        "removed the gate gpuwarden.dev/queue from 1 pod",
        "resumed 1 workload",
    ]
    assert stand_ins() == []
    cluster.add_nodes("n2", 8)
    cluster.wait(lambda: cluster.states(preempted, bare) == {"running": 3})
