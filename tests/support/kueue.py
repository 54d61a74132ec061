"""Objects as Kueue writes them."""

from tests.support.builders import pod
from tests.support.workloads import controlled_by, definition
from webhook.cluster.listings import listing_of
from webhook.model.kueue import KUEUE_GATE, KUEUE_GROUP, KUEUE_POD_SET_LABEL, KUEUE_QUEUE_LABEL, KUEUE_WORKLOAD

QUEUE_NAME = {KUEUE_QUEUE_LABEL: "main"}
POD_SET = {KUEUE_POD_SET_LABEL: "main"}
EVERY_MARK = {
    "labels": QUEUE_NAME | POD_SET | {f"{KUEUE_GROUP}/managed": "true"},
    "annotations": {f"{KUEUE_GROUP}/workload": "admitted"},
}
ITS_GATE = [{"name": KUEUE_GATE}]
INSTALLED = listing_of(KUEUE_WORKLOAD, is_complete=True)
CRD = definition("JobSet", "v1beta2", group=KUEUE_GROUP, names={"kind": "Workload", "plural": "workloads"}) | {
    "metadata": {"name": f"workloads.{KUEUE_GROUP}"}
}


def kueue_workload(owner, pods=1, gpus=1, name="admitted", conditions=("Admitted",)):
    metadata = {"name": name, "namespace": owner["metadata"]["namespace"]}
    spec = {"podSets": [{"name": "main", "count": pods, "template": {"spec": pod(gpus=gpus)["spec"]}}]}
    status = {"conditions": [{"type": condition, "status": "True"} for condition in conditions]}
    status |= {"admission": {"podSetAssignments": [{"name": "main", "count": pods}]}} if conditions else {}
    obj = {"apiVersion": f"{KUEUE_GROUP}/v1beta2", "kind": "Workload", "metadata": metadata}
    return controlled_by(obj, owner) | {"spec": spec, "status": status}
