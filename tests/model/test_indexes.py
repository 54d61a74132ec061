from random import Random
from typing import NamedTuple

from webhook.model.indexes import SmallGroups, put_under


class Record(NamedTuple):
    key: str
    turn: int


def test_small_groups_have_the_members_and_the_order_of_nested_dictionaries():
    rng, groups, plain = Random(1), SmallGroups(), {}
    for turn in range(2000):
        group, key = rng.randrange(3), rng.choice("abc")
        record = Record(key, turn) if rng.random() < 0.4 else None
        groups.put(group, key, record)
        put_under(plain, group, key, record)
        assert list(groups.members(group).items()) == list(plain.get(group, {}).items())
