"""Version 1 of the ledger, which replicas of the previous release read and write during an upgrade."""

import json

import pytest

from webhook.ledger.format import PrebookedEntry, as_config_map, read_contents

UIDS = {
    "a create": ("1f0c", False, False),
    "a release": ("release/1f0c", True, False),
    "a prebooking": ("prebooking/1f0c", False, True),
}


@pytest.mark.parametrize(("stored_uid", "is_release", "is_prebooked"), UIDS.values(), ids=list(UIDS))
def test_each_type_of_entry_is_read_and_written_as_it_was_released(stored_uid, is_release, is_prebooked):
    about = {"kind": "Pod", "namespace": "team-a", "name": "train", "uid": stored_uid, "controller": ""}
    stored_entry = about | {"booked": 1798204800.1, "charges": [["teams", "team-a/pod/train", "1/2", ""]]}
    stored = {"version": 1, "written": 1798204800.2, "seen": {"Pod": 5120}, "entries": [stored_entry]}
    contents = read_contents({"data": {"ledger.json": json.dumps(stored)}})
    (entry,) = contents.entries
    assert (entry.uid, entry.is_release, isinstance(entry, PrebookedEntry)) == ("1f0c", is_release, is_prebooked)
    assert json.loads(as_config_map(contents, "gpuwarden", "")["data"]["ledger.json"]) == stored
