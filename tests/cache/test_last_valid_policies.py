"""A replica that starts on an invalid policy takes the last valid version from its status."""

import msgspec
import pytest

from tests.support.builders import policy
from webhook.cache.policy_sources import PolicyResources
from webhook.kinds.reading import stored_policies
from webhook.kinds.table import POLICY_KINDS
from webhook.manifests.redaction import redacted

SPECS = {
    "DeviceLimit": {"maxPerPod": 1},
    "ClaimDefaults": {"fallback": [{"name": "small", "deviceClassName": "mig.nvidia.com"}]},
    "CapacityCheck": {},
    "Reservation": {"start": "2027-02-01T00:00:00Z", "duration": "1h", "nodes": "All"},
    "FairShare": {"quotas": [{"name": "gpu", "nominal": 8}]},
    "Placement": {},
}


@pytest.mark.parametrize("kind", POLICY_KINDS)
def test_for_every_kind(kind):
    leader, later = PolicyResources(), PolicyResources()
    valid = policy(kind, **SPECS[kind]) | {"metadata": {"name": "policy", "uid": "uid", "generation": 1}}
    leader.apply(valid)
    status = {"lastValid": msgspec.to_builtins(leader.record_to_keep(kind, "policy", False))}
    invalid = valid | {"metadata": valid["metadata"] | {"generation": 2}, "spec": {"misspelt": True}}

    later.apply(invalid)
    assert not later.policies
    later.apply(invalid | {"status": status})
    from_snapshot = stored_policies([redacted(invalid | {"status": status})], lambda _: None)
    for policies in (later.policies, from_snapshot):
        assert [(each.uid, each.written) for each in policies] == [("uid", SPECS[kind])]
    assert later.errors == 1
