"""No content of the ledger raises an error, or outlasts its expiry. SEEDS=20000 runs more."""

import json
import os
import time
from collections import Counter
from fractions import Fraction
from random import Random

import pytest

from tests.ledger.replica import Replica, created
from tests.queue.simulation import GATE
from tests.support.builders import claim, pod, policy, template
from tests.support.offline import NOW
from webhook.ledger import expiry
from webhook.ledger.format import Contents, UnreadableLedger, as_config_map, read_contents
from webhook.rules.device_limit.totals import LedgerEntry
from webhook.rules.device_limit.usage import LimitCharge

SEEDS = int(os.environ.get("SEEDS", "300"))
LIMIT = policy("DeviceLimit", maxTotal=16, maxPerNamespace=6, maxPerPod=4, maxPerContainer=3)
OBJECTS = [pod(gpus=1, claims=["claim"], templates=["template"]), claim(), template()]
NUMBERS = [0, -1, 1, 2**63, -(2**70), 10**400]
TIMES = [*NUMBERS, 1e308, -1e308, NOW.timestamp(), 5e-324, float("nan"), float("inf")]
TEXTS = [
    "",
    "/",
    "..",
    "a/b?c",
    "\0",
    "é\n",
    "x" * 5000,
    "team-a",
    "policy",
    "Pod",
    "ResourceClaim",
    "offer/",
    "release/",
    "claim/claim",
]
AMOUNTS = ["0", "1/0", "-1", "1e9", "1\n", "9" * 400, "9" * 401, f"1/{'7' * 400}", f"{'9' * 400}/7", "NaN"]
SHAPES = [None, True, [], {}, [[]], "DEEP", 1.5]


def valid_ledger():
    queued = created(pod(name="queued", gpus=1, schedulingGates=GATE))
    replica = Replica(LIMIT, stored=[queued])
    assert replica.release([queued])
    assert all(map(replica.admits, OBJECTS))
    contents = Contents(tuple(replica.entries), {"Pod": 1}, 1.0, {"team-a": expiry.Failures(2, 1.0)})
    return as_config_map(contents, "", "")["data"]["ledger.json"]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def garbled(text, rng):
    ledger = json.loads(text)
    for parent, key in rng.sample(list(places(ledger)), rng.randint(1, 5)):
        old = parent[key]
        alike = {int: NUMBERS, float: TIMES, str: AMOUNTS if str(old).isdigit() else TEXTS}.get(type(old))
        if isinstance(old, list) and rng.random() < 0.7:
            parent[key] = old * rng.choice([0, 2, 30])
        elif isinstance(old, dict) and rng.random() < 0.7:
            old[rng.choice([*TEXTS, "edits"])] = rng.choice(SHAPES + NUMBERS)
        else:
            parent[key] = rng.choice(alike if alike and rng.random() < 0.9 else SHAPES)
    text = json.dumps(ledger).replace('"DEEP"', "[" * 100_000 + "]" * 100_000)
    return text[: rng.randrange(len(text))] if rng.random() < 0.03 else text


class EmptyCluster:
    async def get(self, kind, name, namespace):
        assert all(part and not set(part) & set("/?\0\n") and part != ".." for part in (name, namespace))


async def test_any_content_is_refused_or_outlived(monkeypatch):
    text, outcomes, clock = valid_ledger(), Counter(), [0.0]
    monkeypatch.setattr(expiry, "time", type("Clock", (), {"time": time.time, "monotonic": lambda: clock[0]}))
    for seed in range(SEEDS):
        try:
            contents = read_contents({"data": {"ledger.json": garbled(text, Random(seed))}})
        except UnreadableLedger:
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        assert read_contents(as_config_map(contents, "", "")) == contents, seed
        replica = Replica(LIMIT)
        monkeypatch.setattr(replica.progress, "_position", lambda kind: 1)
        for obj in OBJECTS:
            replica.entries = list(contents.entries)
            assert all(map(str, replica.book(created(obj)) or ())), seed

        sweeper = expiry.Expiry(EmptyCluster(), replica.progress)
        sweeper.track(contents.entries)
        clock[0] += 2 * expiry.EXPIRY_SECONDS + 1
        await sweeper.sweep(contents.entries)
        assert all(entry in sweeper for entry in contents.entries), seed
        failures = expiry.updated_failures(contents.failures, contents.entries, {"policy"}, NOW.timestamp())
        assert not expiry.failing_namespaces(failures, NOW.timestamp() + expiry.FORGIVEN_SECONDS * 2), seed
    assert min(outcomes["read"], outcomes["refused"]) > SEEDS / 10


@pytest.mark.parametrize(
    "cards", [10**402, Fraction(10**500, 3), Fraction(1, 7**600), -1], ids=["huge", "both", "tiny", "negative"]
)
def test_what_is_written_can_be_read(cards):
    entry = LedgerEntry("Pod", "a", "p", "uid", "", 0.0, (LimitCharge("policy", "a/pod/p", cards),))
    [read] = read_contents(as_config_map(Contents((entry,)), "", "")).entries
    assert min(cards, 10**30) <= read.charges[0].cards <= 10**30
