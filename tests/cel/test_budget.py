import gc
import tracemalloc

import pytest

from webhook.cel import compile_condition, compile_selector, expressions
from webhook.model.budget import Budget, Exhausted
from webhook.model.memo import LARGEST_ENTRY


def doubled(seed, step, test):
    return f"cel.bind(x, {seed}, " + f"cel.bind(x, {step}, " * 40 + test + ")" * 41


COSTLY = {
    "nested loops": "lists.range(999).all(a, lists.range(999).all(b, a + b >= 0))",
    "growing string": doubled("'ab'", "x + x", "x.size() > 0"),
    "growing list": doubled("[1]", "x + x", "x.size() > 0"),
    "growing by replacement": doubled("'aa'", "x.replace('a', x)", "x.size() > 0"),
    "comparing shared lists": doubled("[1]", "[x, x]", "x == x"),
    "printing shared lists": doubled("[1]", "[x, x]", "'%s'.format([x]) == ''"),
}


@pytest.mark.parametrize("text", COSTLY.values(), ids=list(COSTLY))
def test_costly_work_ends_with_the_budget_and_is_not_absorbed(text):
    with pytest.raises(Exhausted):
        compile_condition(f"{text} || true").holds({}, Budget(20_000))


def test_an_interrupted_compilation_is_not_cached():
    text = " || ".join(f"device.driver == 'd{n}'" for n in range(300))
    with pytest.raises(Exhausted):
        compile_selector(text, Budget(1000))
    assert compile_selector(text).reads == ()


def test_an_expression_can_be_evaluated_while_it_is_paused():
    condition = compile_condition("cel.bind(n, object, lists.range(500).map(i, n).sum() == 500 * object)")
    others = []
    budget = Budget(10**5, pause=lambda: others.append(condition.holds({"object": 2}, Budget(10**5))))
    assert condition.holds({"object": 1}, budget)
    assert set(others) == {True}


@pytest.mark.parametrize(
    ("term", "terms"),
    [("1 > 0", 40), ("[1].all(x, x in [1])", 10), ("'" + "é😀" * 1500 + "' == ''", 1), ("true", 1)],
    ids=["comparisons", "macros", "wide text", "tiny"],
)
def test_the_cache_is_bounded_in_bytes(monkeypatch, term, terms):
    monkeypatch.setattr(expressions, "_selectors", expressions._Cache(expressions.Selector, 200_000))
    compile_selector("true")
    tracemalloc.start()
    for number in range(200 if terms == 1 else 10):
        compile_selector(" || ".join([term] * terms) + f" || {number} == {terms}")
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 20_000 < kept < 200_000


def test_a_large_expression_is_compiled_only_once():
    text = f"device.driver in [{'device.driver,' * 700}]"
    assert expressions._size(text, first := compile_selector(text)) > LARGEST_ENTRY
    assert compile_selector(text) is first
