"""The least that a Python webhook can do: read a review and allow it.

python -m benchmarks.empty PORT CERT_DIR
"""

import ssl
import sys

import msgspec
import uvloop
from aiohttp import web


async def allow(request: web.Request) -> web.Response:
    response = {"uid": msgspec.json.decode(await request.read())["request"]["uid"], "allowed": True}
    answer = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


def tls_of(certs: str) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(f"{certs}/tls.crt", f"{certs}/tls.key")
    return context


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/mutate", allow)
    app.router.add_post("/validate", allow)
    port, tls = int(sys.argv[1]), tls_of(sys.argv[2])
    web.run_app(app, host="127.0.0.1", port=port, ssl_context=tls, access_log=None, loop=uvloop.new_event_loop())
