"""Replays what `scheduler_oracle` recorded, and reports where `fit` would use other nodes than the scheduler."""

import json
import lzma
import re
from pathlib import Path

from webhook.allocator.fit import fit
from webhook.allocator.requirements import requirements_of
from webhook.allocator.whatif import place, vacate
from webhook.cluster.listings import listing_of
from webhook.cluster.state import ClusterState
from webhook.model.pods.pod import read_pod
from webhook.model.storage.index import STORAGE_READERS

RECORDS = Path(__file__).parents[1] / "data/oracle/rules.json.xz"


def recorded():
    return json.loads(lzma.decompress(RECORDS.read_bytes()))


def save(records):
    """Uids are numbered and times of creation left out, since they would be most of the file."""
    numbers, text = {}, json.dumps(records, separators=(",", ":"))
    text = re.sub(r'"uid":"([^"]+)"', lambda uid: f'"uid":"u{numbers.setdefault(uid[1], len(numbers))}"', text)
    text = re.sub(r',"(creationTimestamp|lastTransitionTime)":"[^"]+"', "", text)
    RECORDS.write_bytes(lzma.compress(text.encode()))


def cluster_of(record):
    return ClusterState.of([*record["objects"], *(listing_of(kind, True) for kind in STORAGE_READERS)])


def stored_requirements(step, cluster):
    return requirements_of(cluster.pods["{namespace}/{name}".format_map(step["pod"]["metadata"])], cluster)


def feasible_nodes(requirements, cluster, availability=None):
    def fits_on(name):
        return fit(requirements, cluster, None, availability, cluster.nodes.named([name])).verdict == "fits"

    return sorted(filter(fits_on, cluster.nodes.by_name))


def apply_changes(step, cluster):
    for kind, key in step.get("removed", ()):
        cluster.remove(kind, key)
    for obj in step.get("changed", ()):
        cluster.apply(obj)


def disagreements(record):
    """Each pod is judged as it was stored and as a template; on a cluster that follows the changes, and on a fork."""
    following, unchanged = cluster_of(record), cluster_of(record)
    fork, found = unchanged.availability.fork(), []
    for step in record["steps"]:
        if "leaves" in step:
            vacate(unchanged.pods[step["leaves"]], unchanged, fork)
        else:
            found += _compare(step, "the cluster", following, following.availability)
            found += _compare(step, "a fork", unchanged, fork)
        if node := step.get("node"):
            requirements = stored_requirements(step, unchanged)
            placed = fit(requirements, unchanged, None, fork, unchanged.nodes.named([node]))
            if placed.verdict != "fits":
                break
            place(requirements, placed, fork := fork.fork())
        apply_changes(step, following)
    return [f"seed {record['seed']}, {difference}" for difference in found]


def _compare(step, where, cluster, availability):
    forms = {"stored": stored_requirements(step, cluster)}
    if step["is_like_template"]:
        forms["as a template"] = requirements_of(read_pod(step["pod"]), cluster)
    for form, requirements in forms.items():
        ours, result = (
            feasible_nodes(requirements, cluster, availability),
            fit(requirements, cluster, None, availability),
        )
        is_explained = result.verdict == "fits" or bool(result.reasons(True))
        # In a cluster without any slices, a driver may yet publish some.
        is_settled = result.verdict != "unknown" or result.cause == "volume" or not cluster.lists("ResourceSlice")
        if ours != step["feasible"] or (result.node in ours) != bool(ours) or not (is_explained and is_settled):
            said = f"{result.verdict} {ours} {result.reasons(True)}"
            yield f"{requirements.key} {form} on {where}: {said}, but {step['feasible']} {step.get('message', '')}"
