import random
import tracemalloc

from webhook.model.dra.claims import SubRequest
from webhook.model.memo import LARGEST_ENTRY, Memo, memoized, shared, weigh


def test_the_least_recently_used_entry_goes_first():
    memo = Memo(2)
    memo.put("a", 1), memo.put("b", 2), memo.get("a"), memo.put("c", 3)
    assert [memo.get(key) for key in "abc"] == [1, None, 3]


def test_what_is_kept_stays_within_the_bytes_whatever_its_shape():
    rng, memo = random.Random(0), Memo(10_000, 1 << 20)
    shapes = (
        lambda text: text,
        lambda text: ("é😀" + text, 1),
        lambda text: SubRequest("gpu", "class", tuple(text[start : start + 7] for start in range(0, len(text), 7))),
        lambda text: frozenset({ValueError(text)}),
        lambda text: int.from_bytes(text.encode()),
    )
    tracemalloc.start()
    try:
        for number in range(400):
            large = rng.choice(shapes)(rng.randbytes(rng.choice([10, 1000, 10_000])).hex())
            memo.put(*rng.choice([(large, number), (number, {"value": [large]})]))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1 << 18 < kept < 1.25 * (1 << 20)


def test_an_entry_that_is_too_large_is_returned_and_pushes_nothing_out():
    memo, large = Memo(10, 2 * LARGEST_ENTRY), "x" * LARGEST_ENTRY
    memo.put("small", 1), memo.put("grown", "x")
    assert memo.put("grown", large) is large
    assert (memo.get("small"), memo.get("grown")) == (1, None)
    assert memo.bytes < 1000


def test_weighing_stops_early():
    endless = []
    endless.append(endless)
    assert LARGEST_ENTRY < weigh(endless) < 2 * LARGEST_ENTRY


def test_equal_values_are_computed_and_kept_once():
    calls = []
    double = memoized(4)(lambda number: calls.append(number) or 2 * number)
    assert ([double(0), double(0), double(1)], calls) == ([0, 0, 2], [0, 1])
    assert shared((1, str(2))) is shared((1, str(2)))
