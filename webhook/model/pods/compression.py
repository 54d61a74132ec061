"""Compresses the JSON of pods that are kept in memory. Nothing that is stored elsewhere has this form."""

import zlib

_COMMON_TEXT = (
    b'{"apiVersion":"v1","kind":"Pod","metadata":{"name":"","generateName":"","namespace":"","uid":"","generation":1,'
    b'"creationTimestamp":"","labels":{"app.kubernetes.io/name":"","batch.kubernetes.io/controller-uid":"",'
    b'"batch.kubernetes.io/job-name":""},"ownerReferences":[{"apiVersion":"batch/v1","kind":"Job","name":"","uid":"",'
    b'"controller":true,"blockOwnerDeletion":true}],"finalizers":["batch.kubernetes.io/job-tracking"]},'
    b'"spec":{"containers":[{"name":"","image":"","env":[{"name":"","value":""}],"resources":{"limits":{"memory":"",'
    b'"nvidia.com/gpu":"1"},"requests":{"cpu":"","memory":""},"claims":[{"name":""}]},'
    b'"terminationMessagePath":"/dev/termination-log","terminationMessagePolicy":"File",'
    b'"imagePullPolicy":"IfNotPresent"}],"resourceClaims":[{"name":"","resourceClaimTemplateName":""}],'
    b'"restartPolicy":"Never","terminationGracePeriodSeconds":30,"dnsPolicy":"ClusterFirst","nodeName":"",'
    b'"securityContext":{},"schedulerName":"default-scheduler","tolerations":[{"key":"node.kubernetes.io/not-ready",'
    b'"operator":"Exists","effect":"NoExecute","tolerationSeconds":300},{"key":"node.kubernetes.io/unreachable",'
    b'"operator":"Exists","effect":"NoExecute","tolerationSeconds":300}],"priority":0,"enableServiceLinks":true,'
    b'"preemptionPolicy":"PreemptLowerPriority"}}'
)
"""What the API server writes into most pods. As zlib's dictionary, it halves the result and shortens the work."""
_PRIMED = zlib.compressobj(level=1, wbits=12, memLevel=3, zdict=_COMMON_TEXT)
"""It has read the dictionary. Tables of the default size would take longer to copy than a pod takes to compress."""


def compressed(text: bytes) -> bytes:
    packer = _PRIMED.copy()
    return packer.compress(text) + packer.flush()


def unpacked(packed: bytes) -> bytes:
    """Return the JSON of an object, whether or not it was compressed."""
    return packed if packed.startswith(b"{") else zlib.decompressobj(zdict=_COMMON_TEXT).decompress(packed)
