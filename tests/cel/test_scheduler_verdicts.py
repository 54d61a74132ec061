"""Selectors against what kube-scheduler and the API server 1.34.3 made of them."""

import gzip
import json
from pathlib import Path

import pytest

from webhook.cel import CelError, EvalError, compile_selector, device_value
from webhook.model.budget import Budget

CORPUS = Path(__file__).parents[1] / "data/oracle/selectors"


def load(name):
    return json.loads(gzip.decompress((CORPUS / f"{name}.json.gz").read_bytes()))


def of_kind(name, kind):
    return [item for item in load(name)["items"] if item["kind"] == kind]


def verdict(selectors, devices):
    try:
        found = any(
            all(compile_selector(text).matches(device, Budget(10**5)) for text in selectors) for device in devices
        )
    except EvalError:
        return "error"
    return "fits" if found else "no-fit"


def test_every_verdict_agrees_with_the_scheduler():
    devices = {}
    for spec in (item["spec"] for item in of_kind("cluster", "ResourceSlice")):
        for device in spec["devices"]:
            capacity = {name: entry["value"] for name, entry in device.get("capacity", {}).items()}
            shared = device.get("allowMultipleAllocations", False)
            value = device_value(spec["driver"], device.get("attributes", {}), capacity, shared)
            devices.setdefault(spec["nodeName"].removesuffix("-n0"), []).append(value)
    classes = {
        item["metadata"]["name"]: item["spec"].get("selectors", []) for item in of_kind("cluster", "DeviceClass")
    }
    expected = load("expected")
    claims = of_kind("workloads", "ResourceClaim")
    wrong = {}
    for claim in claims:
        scenario = claim["metadata"]["name"].removesuffix("-c0")
        request = claim["spec"]["devices"]["requests"][0]["exactly"]
        selectors = [entry["cel"]["expression"] for entry in classes[request["deviceClassName"]] + request["selectors"]]
        if (ours := verdict(selectors, devices[scenario])) != expected[f"ml/{scenario}"]["verdict"]:
            wrong[selectors[-1]] = ours
    assert len(claims) == len(expected)
    assert wrong == {}


CAUGHT_OFFLINE = ("no matching overload", "Syntax error", "undefined field", "has() macro", "unknown type, not string")


@pytest.mark.parametrize(
    "text", [text for text, why in load("refused").items() if any(cause in why for cause in CAUGHT_OFFLINE)]
)
def test_common_mistakes_that_the_api_server_refuses_do_not_compile(text):
    with pytest.raises(CelError):
        compile_selector(text)
