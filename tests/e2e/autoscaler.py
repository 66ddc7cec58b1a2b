"""A stand-in for KEDA, whose image a machine with no registry cannot pull.

As KEDA does, it turns the chart's ScaledObject into a HorizontalPodAutoscaler on an external
metric, and answers for that metric with Prometheus's value for the chart's query. Kubernetes' own
controller decides, and scales.
"""

import json
import ssl
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import trustme
from aiohttp import web

from tests.support.serving import serving

_GROUP, _VERSION = "external.metrics.k8s.io", "v1beta1"
_API = f"{_GROUP}/{_VERSION}"


@asynccontextmanager
async def autoscaler(release, name):
    cluster = release.cluster
    scaled = (await cluster.get(f"scaledobject {name}"))["spec"]
    trigger = scaled["triggers"][0]["metadata"]

    async def describe(_):
        metric = {"name": "backlog", "namespaced": True, "kind": "ExternalMetricValueList"}
        listing = {"groupVersion": _API, "resources": [metric | {"verbs": ["get"]}]}
        return web.json_response({"kind": "APIResourceList", "apiVersion": "v1", **listing})

    async def measure(_):
        value = sum(await release.query(trigger["query"]))
        item = {"metricName": "backlog", "timestamp": datetime.now(UTC).isoformat()}
        items = [item | {"value": f"{value:.0f}"}]
        return web.json_response(
            {"kind": "ExternalMetricValueList", "apiVersion": _API, "items": items}
        )

    app = web.Application()
    app.router.add_get(f"/apis/{_API}", describe)
    app.router.add_get(f"/apis/{_API}/namespaces/baton/backlog", measure)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert(cluster.own_address).configure_cert(tls)
    async with serving(app, host=cluster.own_address, tls=tls) as port:
        objects = [*_registration(cluster.own_address, port), _horizontal_autoscaler(name, scaled)]
        manifests = "\n---\n".join(map(json.dumps, objects))
        await cluster.apply(manifests)
        yield
        await cluster.kubectl("delete --filename -", manifests)


def _registration(address, port):
    yield _object("v1", "Service", "backlog", type="ExternalName", externalName=address)
    yield _object(
        "apiregistration.k8s.io/v1",
        "APIService",
        f"{_VERSION}.{_GROUP}",
        group=_GROUP,
        version=_VERSION,
        service={"namespace": "baton", "name": "backlog", "port": port},
        insecureSkipTLSVerify=True,
        groupPriorityMinimum=100,
        versionPriority=100,
    )


def _horizontal_autoscaler(name, scaled):
    target = {
        "type": "AverageValue",
        "averageValue": scaled["triggers"][0]["metadata"]["threshold"],
    }
    return _object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        name,
        scaleTargetRef={"apiVersion": "apps/v1", "kind": "Deployment", **scaled["scaleTargetRef"]},
        minReplicas=scaled["minReplicaCount"],
        maxReplicas=scaled["maxReplicaCount"],
        metrics=[
            {"type": "External", "external": {"metric": {"name": "backlog"}, "target": target}}
        ],
        behavior={"scaleDown": {"stabilizationWindowSeconds": 15}},  # Five minutes by default.
    )


def _object(api, kind, name, **spec):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}
