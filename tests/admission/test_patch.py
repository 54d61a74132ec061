import random

import jsonpatch
import pytest

from webhook.admission.patch import draft_of, json_patch


def random_value(rng, depth=0):
    members = range(rng.randint(0, 3) if depth < 4 else 0)
    kind = rng.choice(["text", "list", "object"] if depth else ["object"])
    if kind == "list":
        return [random_value(rng, depth + 1) for _ in members]
    return (
        {rng.choice(["a/b", "~1", "0", ""]): random_value(rng, depth + 1) for _ in members} if kind == "object" else "x"
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_patch_turns_one_object_into_the_other(seed):
    rng = random.Random(seed)
    for before, after in ((random_value(rng), random_value(rng)) for _ in range(300)):
        assert jsonpatch.apply_patch(before, list(json_patch(before, after))) == after


def test_a_long_list_takes_one_operation():
    terms = [{"key": str(index)} for index in range(10_000)]
    assert list(json_patch({"a": terms}, {"a": [*terms, 1]})) == [{"op": "add", "path": "/a/-", "value": 1}]
    assert list(json_patch({"a": terms}, {"a": terms[::-1]})) == [{"op": "replace", "path": "/a", "value": terms[::-1]}]


@pytest.mark.parametrize("metadata", [{"labels": {}}, {"labels": {}, "managedFields": [{"manager": "kubectl"}]}])
def test_editing_a_draft_leaves_the_object_alone(metadata):
    obj = {"metadata": metadata, "spec": {}}
    draft = draft_of(obj, None)
    assert draft == obj
    draft["metadata"]["labels"]["team"] = draft["spec"]["nodeName"] = "a"
    assert [operation["path"] for operation in json_patch(obj, draft)] == ["/metadata/labels/team", "/spec/nodeName"]
