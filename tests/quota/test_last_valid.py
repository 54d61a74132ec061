"""An edit that breaks a tree changes nothing for its pods, on this replica or on the next."""

import asyncio
import json

import msgspec
import pytest

from tests.queue.simulation import GATE, Simulation, cohort, team
from tests.support.builders import node, pod, policy
from tests.support.offline import NOW, codes, gpuwarden, review, write
from webhook.admission.decide import validate
from webhook.admission.offline import admit
from webhook.admission.review import review_of
from webhook.cache.policy_sources import PolicyFiles, PolicyResources
from webhook.manifests.redaction import redacted
from webhook.queue.reports.shares import share_reports, waits_without_match
from webhook.queue.reports.waiting import queue_order
from webhook.quota.last_valid import FIELD
from webhook.quota.links import DEEPEST
from webhook.rules.context import PolicyContext

ROOT, DEPT = cohort(nominal=4, reclaim="Evict"), cohort("dept", parent="root")
A, B = team("a", 4, parent="dept"), team("b", quotas=[])
TREE = [ROOT, DEPT, A, B]
OTHER_KINDS = [
    policy("DeviceLimit", "total", maxTotal=100),
    policy("Placement", "packed"),
    policy("CapacityCheck", "capacity"),
]


def edited(share, **spec):
    return share | {"spec": share["spec"] | spec}


class Stored(Simulation):
    """A queue whose policies come as custom resources, with the status that a leader would write."""

    def __init__(self, *policies):
        super().__init__([], [node(gpus=100)])
        self.source, self.objects = PolicyResources(), {}
        self.apply(*policies, *OTHER_KINDS)

    def apply(self, *policies):
        for each in policies:
            name = each["metadata"]["name"]
            old = self.objects.get(name, {"metadata": {"generation": 0}})
            metadata = {"name": name, "uid": name, "generation": old["metadata"]["generation"] + 1}
            self._store(old | each | {"metadata": metadata})
        self._write_status()

    def remove(self, name):
        self.source.remove(self.objects.pop(name)["kind"], name)
        self._write_status()

    def make(self, edit):
        self.remove(edit) if isinstance(edit, str) else self.apply(edit)

    def restart(self):
        self.source = PolicyResources()
        for obj in reversed(self.objects.values()):
            self.source.apply(obj)
        self._write_status()

    def warnings_for(self, edit):
        if isinstance(edit, str):
            body = review(self.objects[edit], "DELETE", self.objects[edit], object=None)
        else:
            body = review(edit)
        decision = validate(review_of(body["request"]), self.context, NOW)
        return decision.warnings if decision.allowed else [decision.message]

    def dry_run(self, manifest):
        result = admit(manifest, self.context, NOW)
        self.cluster.remove("Pod", f"{manifest['metadata']['namespace']}/pod")
        return result

    def problems(self):
        return {each.name: each.problem.reason for each in share_reports(self.context, NOW) if each.problem}

    def _store(self, obj):
        self.objects[obj["metadata"]["name"]] = obj = json.loads(json.dumps(obj))
        self.source.apply(obj)

    def _write_status(self):
        self._store_records({})
        self.context = PolicyContext(self.source.policies, self.cluster)
        self.change_leader()

    def report(self):
        """As the leader does after a cycle."""
        self.step()
        self._store_records({share.name: waits_without_match(share, self.index) for share in self.index.trees.shares})
        self._write_status()

    def _store_records(self, waiting):
        for name in [name for name, obj in self.objects.items() if obj["kind"] == "FairShare"]:
            if record := self.source.record_of(name, waiting.get(name)):
                self._store(self.objects[name] | {"status": {FIELD: msgspec.to_builtins(record)}})


@pytest.fixture
def full():
    """Both teams borrow half of the pool, and have pods waiting."""
    queue = Stored(*TREE)
    for name, running in (("a", 3), ("b", 1)):
        queue.start(name, 2, times=running)
        queue.submit(name, 2, times=3)
    assert not queue.step()
    return queue


BREAKS = {
    "a misspelled parent": (edited(A, parent="dpt"), 'did you mean "dept"?'),
    "of a share that only borrows": (edited(B, parent="rot"), 'did you mean "root"?'),
    "of an inner share": (edited(DEPT, parent="rot"), 'did you mean "root"?'),
    "a parent for the root": (edited(ROOT, parent="nobody"), '"nobody" of "root" does not exist'),
    "a cycle": (edited(ROOT, parent="dept"), "form a cycle"),
    "its own parent": (edited(A, parent="a"), "a -> a"),
    "a borrower without a parent": (edited(B, parent=None), 'no share under "b" has a quota'),
    "a deleted root": ("root", 'parent of "b", "dept"'),
    "a deleted inner share": ("dept", 'parent of "a"'),
    "an unreadable leaf": (edited(A, wieght=2), "invalid policy"),
    "an unreadable root": (edited(ROOT, weight=-1), "invalid policy"),
    "an audited child for a leaf": (team("x", parent="a", mode="Audit", match=None), '"a" has both a `match`'),
    "an enforced child for a leaf": (team("x", parent="b"), '"b" has both a `match`'),
}


@pytest.mark.parametrize(("edit", "warning"), BREAKS.values(), ids=list(BREAKS))
def test_a_breaking_edit_is_announced_and_moves_no_pod(full, edit, warning):
    assert [warning in text for text in full.warnings_for(edit) if "[limits-nothing]" not in text] == [True]
    full.make(edit)
    for _ in range(3):
        assert not full.step()
        waiting = queue_order(full.context, NOW)
        assert sorted(each.share for each in waiting) == [*"aaabbb"]
        assert all('share "root" uses 8 of 8' in each.reason for each in waiting)
        for name in "ab":
            new = full.dry_run(pod(namespace=name, gpus=2))
            assert (codes(new), new.obj["spec"]["schedulingGates"]) == ([], GATE)
            assert codes(full.dry_run(pod(namespace=name, gpus=2, nodeName="node"))) == ["queue-node-name"]
        assert codes(full.dry_run(pod(namespace="unshared", gpus=16))) == []
        full.restart()
    full.delete("a/pod-0")
    full.settle()
    assert (len(full.released), full.evicted) == (1, [])


@pytest.mark.parametrize("edit", [edit for edit, _ in BREAKS.values()], ids=list(BREAKS))
def test_deleting_the_leaf_still_frees_its_pods(full, edit):
    full.make(edit)
    full.remove("a")
    full.settle()
    assert len([key for key in full.released if key.startswith("a/")]) == 3


def test_the_reason_names_the_problem(full):
    full.apply(edited(A, parent="dpt"))
    assert full.problems() == {"a": "MissingParent"}
    assert {'"dpt" of "a"' in each.reason for each in queue_order(full.context, NOW) if each.share == "a"} == {True}


def test_the_rest_of_a_breaking_edit_takes_effect(full):
    full.apply(edited(A, parent="dpt", mode="Audit"))
    full.settle()
    assert [key[0] for key in full.released] == [*"aaa"]


def test_two_faults_in_a_row_keep_the_tree_from_before_the_first(full):
    for edit in (edited(A, parent="dpt"), edited(A, parent="dp", wieght=1), "dept", "root"):
        full.make(edit)
        full.restart()
        assert not full.step()


def test_losing_the_last_quota_keeps_it():
    queue = Stored(ROOT, B)
    queue.submit("b", 4, times=2)
    assert "has a quota" in queue.warnings_for(edited(ROOT, quotas=[]))[0]
    queue.apply(edited(ROOT, quotas=[]))
    queue.restart()
    queue.settle()
    assert (len(queue.released), queue.problems()) == (1, {"root": "NoQuota", "b": "NoQuota"})


def test_a_move_that_makes_the_tree_too_deep_is_not_made(full):
    full.apply(cohort("n0", 100), *(cohort(f"n{at}", parent=f"n{at - 1}") for at in range(1, DEEPEST - 1)))
    full.apply(edited(DEPT, parent=f"n{DEEPEST - 2}"))
    assert (full.step(), full.problems()) == (False, {"dept": "TooDeep", "a": "TooDeep"})


def test_nobody_is_evicted_until_the_tree_is_mended():
    queue = Stored(*TREE)
    queue.start("b", 2, times=4)
    queue.apply(edited(B, parent="rot"))
    queue.submit("a", 2)
    assert not queue.step()
    queue.apply(B)
    queue.step()
    assert (queue.problems(), len(queue.evicted)) == ({}, 1)


def test_a_leaf_with_a_child_neither_reclaims_from_it_nor_yields_to_it():
    queue = Stored(ROOT, team("a", 4), B)
    queue.apply(team("x", 2, parent="a"))
    for holder, late in ("ax", "xa"):
        queue.start(holder, 2, times=5)
        queue.submit(late, 2)
        assert not queue.step()
        for key in list(queue.manifests):
            queue.delete(key)


def test_a_leaf_can_be_split_once_its_match_is_removed(full):
    full.apply(team("half", parent="a", match={"namespaces": ["a"]}))
    assert {each.share for each in queue_order(full.context, NOW)} == {"half", "b"}
    assert full.warnings_for(edited(A, match=None)) == []
    full.apply(edited(A, match=None))
    assert (full.step(), full.problems()) == (False, {})


def test_a_parent_that_never_was_a_leaf_ignores_its_match():
    queue = Stored(edited(ROOT, match={"namespaces": ["c"]}), B)
    queue.submit("c", 8)
    assert (queue.step(), queue.problems()) == (True, {})


def test_a_parent_without_children_matches_pods_only_after_an_edit():
    queue = Stored(ROOT, B)
    queue.remove("b")
    queue.restart()
    assert codes(queue.dry_run(pod(gpus=8))) == []
    queue.apply(edited(ROOT, weight=2))
    assert codes(queue.dry_run(pod(gpus=8))) == ["share-too-small"]


@pytest.fixture
def catch_all():
    """A lone share without a `match`, with two pods waiting."""
    queue = Stored(ROOT)
    queue.start("a", 4)
    queue.submit("a", 4, times=2)
    queue.report()
    return queue


@pytest.mark.parametrize("child", [B, team("x", parent="root", mode="Audit", match=None)], ids=["enforced", "audited"])
def test_a_share_without_a_match_keeps_its_queue_beside_a_child_until_it_is_empty(catch_all, child):
    assert '"root" has both waiting pods' in catch_all.warnings_for(child)[0]
    catch_all.apply(child)
    for running in range(2):
        catch_all.restart()
        catch_all.report()
        assert (len(catch_all.released), catch_all.problems()) == (running, {"root": "HasChildren"})
        catch_all.delete(f"a/pod-{running}")
        catch_all.settle()
    catch_all.report()
    assert (len(catch_all.released), catch_all.problems()) == (2, {})
    assert codes(catch_all.dry_run(pod(gpus=8))) == []


def test_a_child_that_takes_the_waiting_pods_makes_it_a_parent(catch_all):
    catch_all.apply(team("a", quotas=[]))
    catch_all.report()
    assert (catch_all.released, catch_all.problems()) == ([], {})


def test_a_share_without_a_match_or_a_queue_becomes_a_parent_at_once():
    queue = Stored(ROOT)
    queue.report()
    assert queue.warnings_for(B) == []
    queue.apply(B)
    assert (codes(queue.dry_run(pod(gpus=8))), queue.problems()) == ([], {})


def test_a_queue_that_comes_and_goes_leaves_the_policies_alone(catch_all):
    changes = []
    catch_all.source.on_change = lambda: changes.append(1)
    for waiting in (False, True):
        catch_all._store_records({"root": waiting})
    assert changes == []


@pytest.mark.parametrize("spec", [{"match": {"namespaces": ["c"]}}, {"exclude": [{"namespaces": ["a"]}]}])
def test_an_edit_that_drops_a_namespace_with_waiting_pods_is_announced(full, spec):
    assert any("no enforced share matches a any more" in text for text in full.warnings_for(edited(A, **spec)))


def test_a_deleted_parent_is_forgotten_with_its_last_child(full):
    full.remove("dept")
    full.apply(edited(A, parent="root"))
    assert [(each.name, each.problem) for each in share_reports(full.context, NOW)] == [
        (name, None) for name in ("root", "a", "b")
    ]


@pytest.mark.parametrize("edit", [edited(A, parent="root"), team("c"), cohort("new", quotas=[]), "b"])
def test_a_sound_edit_gets_no_warning(full, edit):
    assert full.warnings_for(edit) == []


def test_a_tree_is_kept_before_any_status_is_written():
    source = PolicyResources()
    for generation, each in enumerate((ROOT, B, edited(B, parent="rot"))):
        source.apply(each | {"metadata": each["metadata"] | {"generation": generation}})
        parents = {share.name: share.spec.parent for share in source.policies}
    assert parents == {"root": None, "b": "root"}


def test_a_status_write_leaves_the_policies_alone(full):
    changes = []
    full.source.on_change = lambda: changes.append(1)
    full.apply(edited(A, weight=2))
    assert changes == [1]


@pytest.mark.parametrize("record", [7, {"version": 2, "specs": {}}, {"version": 1, "specs": {"a": {"parent": []}}}])
def test_a_record_that_cannot_be_read_leaves_the_share_its_own_quota(full, record):
    full.objects["a"] = edited(full.objects["a"], parent="dpt") | {"status": {FIELD: record}}
    full.restart()
    full.settle()
    assert (len(full.index.waiting[full.index.members["a/pod-0"].share]), full.evicted) == (3, [])


def test_a_snapshot_shows_the_tree_that_is_in_force(full, tmp_path):
    full.apply(edited(A, parent="dpt"), edited(B, wieght=1))
    objects = [*map(redacted, full.objects.values()), node(gpus=100), *full.manifests.values()]
    shown = json.loads(gpuwarden("status", "-c", write(tmp_path / "cluster.yaml", *objects), "-o", "json").stdout)
    assert ['share "root" uses 8 of 8' in each["reason"] for each in shown["queue"]] == [True] * 6


def test_a_reloaded_file_keeps_the_tree(full, tmp_path):
    files = PolicyFiles([write(tmp_path / "tree.yaml", *TREE)])
    write(tmp_path / "tree.yaml", DEPT, edited(A, parent="dpt"), B)
    asyncio.run(files._reload())
    full.context = PolicyContext(files.policies, full.cluster)
    full.change_leader()
    assert not full.step()
    full.delete("b/pod-6")
    assert full.step()
