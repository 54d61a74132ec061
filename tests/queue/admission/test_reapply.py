"""A pinned pod's manifest can be applied again, and nothing else gets past the pod's immutability."""

import pytest

from tests.support.builders import pod
from tests.support.offline import NOW, context_of, review
from webhook.admission.decide import mutate
from webhook.admission.review import review_of
from webhook.model.pods.pod import QUEUE_GATE
from webhook.queue.admission.reapply import ORIGINAL_NODES, note_of_original

OWN, PIN = {"disk": "ssd", "arch": "arm64"}, {"rack": "r1"}
NOTED = {ORIGINAL_NODES: note_of_original({"nodeSelector": OWN}, {"nodeSelector": PIN})}
PINNED = pod(gpus=1, annotations=NOTED, nodeSelector=OWN | PIN)

UPDATES = {
    "the manifest": (PINNED, OWN, OWN | PIN),
    "in another order": (PINNED, dict(reversed(OWN.items())), OWN | PIN),
    "a real edit": (PINNED, {"disk": "ssd"}, {"disk": "ssd"}),
    "a pod that was never pinned": (pod(gpus=1, nodeSelector=OWN | PIN), OWN, OWN),
    "a release, of a pod whose annotation foretells it": (
        pod(gpus=1, annotations=NOTED, nodeSelector={"disk": "ssd"}, schedulingGates=[{"name": QUEUE_GATE}]),
        OWN,
        OWN,
    ),
}


@pytest.mark.parametrize(("old", "selector", "expected"), UPDATES.values(), ids=list(UPDATES))
def test_only_the_authors_own_value_is_taken_for_the_pinned_one(old, selector, expected):
    new = pod(gpus=1, annotations=NOTED, nodeSelector=selector)
    decision = mutate(review_of(review(new, "UPDATE", old)["request"]), context_of([]), NOW)
    assert (decision.mutated or new)["spec"]["nodeSelector"] == expected


def test_pins_in_a_field_that_the_author_left_alone_need_no_note():
    assert not note_of_original({"affinity": {"podAffinity": {}}}, {"nodeSelector": PIN})
