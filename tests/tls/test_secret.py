"""Replicas that share a Secret, called by a real API server and holding only the documented permissions."""

import asyncio
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509

from tests.support.control_plane import ControlPlane, RequestFailed, eventually, free_port, running, until
from webhook.kube.client import connect
from webhook.model.errors import InputError
from webhook.tls.issue import hosts_of, issue
from webhook.tls.secret import FORMAT_ANNOTATION, SecretSource

NAME = "gpuwarden"
CONFIGURATION_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
RULES = [
    {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]},
    {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [NAME], "verbs": ["get", "update"]},
    {
        "apiGroups": ["admissionregistration.k8s.io"],
        "resources": [f"{kind.lower()}s" for kind in CONFIGURATION_KINDS],
        "resourceNames": [NAME],
        "verbs": ["get", "patch"],
    },
]


@pytest.fixture(scope="module")
def plane(kube_bin):
    with ControlPlane(scheduler=False, controllers=False) as plane:
        plane.create({"kind": "ServiceAccount", "metadata": {"name": NAME}})
        plane.create({"kind": "ClusterRole", "metadata": {"name": NAME}, "rules": RULES})
        plane.kubectl("create", "clusterrolebinding", NAME, "--clusterrole", NAME, f"--serviceaccount=default:{NAME}")
        yield plane


@pytest.fixture
async def replica(plane):
    async with connect(str(plane.kubeconfig_for("default", NAME))) as api:
        named = [(kind, NAME) for kind in CONFIGURATION_KINDS]
        yield lambda hosts=("127.0.0.1",), **more: SecretSource(api, "default", NAME, hosts, named, **more).start()
    for kind in ("Secret", *CONFIGURATION_KINDS):
        if plane.get(kind, NAME):
            plane.delete(kind, NAME)


def configure(plane, ports):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    webhooks = [
        {
            "name": f"port-{port}.gpuwarden.dev",
            "clientConfig": {"url": f"https://127.0.0.1:{port}/"},
            "rules": [rule],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "objectSelector": {"matchLabels": {"probe": "yes"}},
        }
        for port in ports
    ]
    for kind in CONFIGURATION_KINDS:
        write = plane.replace if (old := plane.get(kind, NAME)) else plane.create
        write({"kind": kind, "metadata": old["metadata"] if old else {"name": NAME}, "webhooks": webhooks})


def bundles(plane):
    webhooks = [webhook for kind in CONFIGURATION_KINDS for webhook in plane.get(kind, NAME)["webhooks"]]
    return {webhook["clientConfig"].get("caBundle") for webhook in webhooks}


def stored(plane, name):
    return x509.load_pem_x509_certificates(b64decode(plane.get("Secret", NAME)["data"][name]))


async def allow(request):
    review = await request.json()
    response = web.json_response(review | {"response": {"uid": review["request"]["uid"], "allowed": True}})
    response.force_close()  # A pooled connection would hide a certificate that is not trusted.
    return response


async def test_racing_replicas_share_one_certificate(plane, replica):
    await asyncio.gather(*(replica() for _ in range(6)))
    assert len(stored(plane, "ca.crt")) == 1
    assert plane.get("Secret", NAME)["metadata"]["annotations"] == {FORMAT_ANNOTATION: "1"}


async def test_no_call_fails_through_a_renewal_or_the_loss_of_the_secret(plane, replica, aiohttp_server):
    ports = [free_port(), free_port()]
    configure(plane, ports)
    sources = await asyncio.gather(*(replica(lifetime=timedelta(seconds=12)) for _ in ports))
    calls = []
    for source, port in zip(sources, ports, strict=True):
        app = web.Application()
        app.router.add_post("/", allow)
        await aiohttp_server(app, port=port, ssl=source.context)

    def call():
        return plane.create({"kind": "ConfigMap", "metadata": {"name": "a", "labels": {"probe": "yes"}}}, dry_run=True)

    async def traffic():
        while True:
            calls.append(await asyncio.to_thread(call))

    async def renewed(since):
        await until(lambda: all(source.expires > since for source in sources))
        assert len(stored(plane, "ca.crt")) == 2
        await until(lambda: len(stored(plane, "ca.crt")) == 1)
        await until(lambda: bundles(plane) == {plane.get("Secret", NAME)["data"]["ca.crt"]})

    await asyncio.to_thread(eventually, call)
    async with running(traffic(), *(source.run() for source in sources)):
        await renewed(sources[0].expires)
        plane.delete("Secret", NAME)
        await renewed(sources[0].expires)
    assert calls

    # Proof that the calls above depended on the bundle.
    removal = {"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}
    plane.patch(CONFIGURATION_KINDS[1], NAME, None, [removal], "json")
    with pytest.raises(RequestFailed, match="unknown authority"):
        await asyncio.wait_for(traffic(), 30)


async def test_bundles_are_filled_when_configurations_appear_or_are_replaced(plane, replica):
    source = await replica(lifetime=timedelta(seconds=30))
    async with running(source.run()):
        for _ in range(2):
            configure(plane, [free_port()])
            await until(lambda: bundles(plane) == {plane.get("Secret", NAME)["data"]["ca.crt"]})


def secret(ca, certificate, key, **annotations):
    files = {"ca.crt": ca, "tls.crt": certificate, "tls.key": key}
    data = {name: b64encode(content).decode() for name, content in files.items()}
    return {"kind": "Secret", "metadata": {"name": NAME, "annotations": annotations}, "data": data}


GOOD, OTHER, EXPIRED = (issue(["127.0.0.1"], timedelta(minutes=minutes)) for minutes in (500_000, 500_000, -1))
BROKEN = {
    "expired": secret(EXPIRED.ca, EXPIRED.certificate, EXPIRED.key),
    "junk": secret(b"a", b"b", b"c"),
    "another key": secret(GOOD.ca, GOOD.certificate, OTHER.key),
    "another CA": secret(OTHER.ca, GOOD.certificate, GOOD.key),
    "empty": {"kind": "Secret", "metadata": {"name": NAME}},
}


@pytest.mark.parametrize("broken", BROKEN.values(), ids=list(BROKEN))
async def test_a_broken_secret_is_replaced(plane, replica, broken):
    plane.create(broken)
    source = await replica()
    [leaf], [ca] = stored(plane, "tls.crt"), stored(plane, "ca.crt")
    leaf.verify_directly_issued_by(ca)
    assert source.expires == leaf.not_valid_after_utc > datetime.now(UTC) + timedelta(days=364)


async def test_an_unknown_format_is_left_alone(plane, replica):
    plane.create(secret(b"a", b"b", b"c", **{FORMAT_ANNOTATION: "2"}))
    with pytest.raises(InputError, match="unknown format '2'"):
        await replica()


async def test_a_new_name_is_added_without_a_fight(plane, replica):
    for name in ("old.example", "new.example", "old.example"):
        await replica([name])
    assert hosts_of(stored(plane, "tls.crt")[0]) == {"old.example", "new.example"}
    assert len(stored(plane, "ca.crt")) == 2
