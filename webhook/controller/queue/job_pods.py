"""Makes a Job overlook a pod that is about to be stopped, so that the Job uses no retry and starts no back-off."""

from webhook.controller.queue.gates import is_gone
from webhook.kube.client import Api
from webhook.kube.transport import ApiError
from webhook.model.decoding import Json
from webhook.model.pods.pod import Pod

TRACKING_FINALIZER = "batch.kubernetes.io/job-tracking"


async def detach_from_job(api: Api, pod: Pod, as_orphan: bool) -> None:
    """Remove the Job's tracking finalizer from the pod and, with `as_orphan`, its owner reference and Job labels.

    A Job counts only the pods with its finalizer, but matches its `podFailurePolicy` against all the pods that it owns.
    """
    metadata: Json = {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [TRACKING_FINALIZER]}
    try:
        if as_orphan and (stored := await api.get("Pod", pod.name, pod.namespace)):
            references = stored["metadata"].get("ownerReferences") or ()
            name = next((owner["name"] for owner in references if owner["uid"] == pod.controller_uid), "")
            job = (await api.get("Job", name, pod.namespace) if name else None) or {"spec": {}}
            metadata["ownerReferences"] = [{"uid": pod.controller_uid, "$patch": "delete"}]
            # Without this, the Job would adopt the pod again.
            metadata["labels"] = dict.fromkeys(job["spec"].get("selector", {}).get("matchLabels", ()))
        await api.patch("Pod", pod.name, pod.namespace, {"metadata": metadata}, "strategic")
    except ApiError as error:
        if not is_gone(error):
            raise
