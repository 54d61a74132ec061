from tests.queue.simulation import Simulation, cohort, team
from tests.queue.test_recovery import GROUPS
from tests.support.builders import node
from tests.support.offline import context_of
from webhook.forecast.preview import preview
from webhook.queue.record import record_text, stored_history


def test_a_preview_does_not_repeat_a_recorded_stop_of_a_job_that_runs_again():
    queue = Simulation([cohort(reclaim="Evict"), team("a"), team("b", 8), GROUPS], [node(gpus=8)])
    job = queue.submit_job("a", 4, pods=2)
    queue.step()
    first = queue.create_pods(job, 2)
    queue.step()
    owner = queue.submit("b", 8)
    queue.cycle()
    assert [bool(stop.owner) for stop in queue.history.stops] == [True]
    stale = record_text(queue.history, frozenset())
    for key in (*first, owner):
        queue.delete(key)
    queue.step()
    queue.step()
    queue.create_pods(job, 2)
    queue.step()
    assert queue.gpus("a") == [8]

    copy = queue.cluster.copied()
    copy.queue_record = stale
    drained = context_of([cohort(reclaim="Evict"), team("a", stopPolicy="HoldAndDrain"), team("b", 8), GROUPS]).policies
    changes = preview(
        queue.context.with_policies(drained, copy), queue.context.policies, stored_history(copy), queue.now
    )
    assert [stop.kind for stop in changes.stops] == ["Job"]
