"""A list that is read item by item gives what the careful reader gives, faults and lines included."""

import json
import random

import pytest

from tests.support.builders import node, pod
from webhook.manifests import files
from webhook.manifests.json_list import Doubtful, JsonList
from webhook.model.errors import InputError

ITEMS = [pod(name="a", gpus=1), None, [node()], {"kind": "PodList", "items": [pod(name="b:c")]}, {}]
TEXT = json.dumps({"apiVersion": "v1", "items": ITEMS, "kind": "List", "metadata": {"resourceVersion": ""}}, indent=2)
MEMBERS = (
    '"kind": "Pod"',
    '"name": "twice"',
    '"items": []',
    '"items": [{"a": 1}]',
    '"x": 1, "x": "\\u003a"',
    '"x": "a:b"',
    '"x": "\\u003A"',
    '"x": "\\ud800"',
    '"x": NaN',
    '"x": 1e999',
    '"x": 1e3',
    '"x": -0',
    f'"x": {10**30}',
    '"x": "' + "[" * 200 + '"',
    *(f'"x": {"[" * depth}{"]" * depth}' for depth in (*range(88, 102), 5000)),
)


def outcome(read, data):
    try:
        return [(repr(document.body), document.line(("metadata", "name"))) for document in read("file.json", data)]
    except InputError as error:
        return str(error)


def test_a_clean_list_is_not_doubted():
    assert list(JsonList(TEXT.replace("\n", "\r\n").encode()).items()) == ITEMS
    with pytest.raises(Doubtful):
        list(JsonList(TEXT.replace('"name": "a"', '"name": "z", "name": "a"').encode()).items())


@pytest.mark.parametrize("member", MEMBERS, ids=lambda member: f"{member[:20]} {len(member)}")
def test_one_more_member_anywhere_reads_the_same(member):
    for position in (index + 1 for index, char in enumerate(TEXT) if char == "{"):
        data = f"{TEXT[:position]}{member},{TEXT[position:]}".encode()
        assert outcome(files.documents_of, data) == outcome(files._read_whole, data)


def test_damaged_bytes_read_the_same():
    rng = random.Random(1)
    for _ in range(500):
        data = bytearray(TEXT.encode())
        data[rng.randrange(len(data))] = rng.choice(b'{}[]":,\\ 0a\xff\x00\t')
        assert outcome(files.documents_of, bytes(data)) == outcome(files._read_whole, bytes(data))


def test_an_item_has_its_line_before_a_later_one_is_found_to_be_unreadable():
    data = b'{"kind": "List", "items": [\n{"kind": "Pod"},\n{"x": ' + b"9" * 5000 + b"}]}"
    assert next(files.documents_of("file.json", data)).line(("kind",)) == 2
