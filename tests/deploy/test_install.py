"""The chart on a real API server, with Pod Security "restricted" enforced."""

from collections import Counter

import pytest

from tests.deploy.chart import CHART, SERVICES, needs_kubernetes, render
from tests.deploy.control_plane import control_plane
from tests.support.waiting import block_until

pytestmark = [needs_kubernetes, pytest.mark.timeout(400)]

LAPTOP = ("--values", CHART / "values-laptop.yaml")
EVERY_OPTION = {
    "toolFiles": {"shop.py": "import baton\n"},
    "pools": {"payments": {"tools": ["shop.*"], "envFrom": [{"secretRef": {"name": "shop"}}]}},
    "imagePullSecrets": [{"name": "registry"}],
    "gateway": {"tlsSecret": "certificate", "serviceType": "LoadBalancer"},
    "ingress": {
        "className": "edge",
        "http": {"host": "baton.example.com", "tlsSecret": "certificate"},
        "grpc": {"host": "grpc.example.com", "annotations": {"example.com/protocol": "GRPC"}},
    },
    "networkPolicy": {"clients": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


def deploy(cluster, namespace, *arguments, values=None):
    """Helm succeeds even if every pod will be refused: it only passes the warnings on."""
    run = cluster.helm(namespace, *arguments, values=values)
    assert "warning" not in run.stderr.lower(), run.stderr
    return run.stdout


def pods(cluster, namespace):
    return cluster.items(f"/api/v1/namespaces/{namespace}/pods").values()


def component(item):
    return item["metadata"]["labels"]["app.kubernetes.io/component"]


def await_pods(cluster, namespace, expected):
    block_until(lambda: Counter(map(component, pods(cluster, namespace))) == expected, 90)


def generated_secrets(cluster, namespace):
    path = f"/api/v1/namespaces/{namespace}/secrets?fieldSelector=type=Opaque"
    return {name: secret["data"] for name, secret in cluster.items(path).items()}


def checksums(cluster, namespace):
    deployments = cluster.items(f"/apis/apps/v1/namespaces/{namespace}/deployments").values()
    return {
        component(each): each["spec"]["template"]["metadata"]["annotations"]["checksum/config"]
        for each in deployments
    }


def test_an_upgrade_rolls_the_pods_a_rollback_undoes_it_and_secrets_survive_both(cluster):
    space = cluster.restricted_namespace("lifecycle")
    notes = deploy(cluster, space, "install", "baton", CHART)
    assert "get secret baton-auth" in notes
    # Without an autoscaler at work a Deployment has one pod, and a roll adds one that never runs.
    await_pods(cluster, space, dict.fromkeys(SERVICES, 1) | {"nats": 3, "postgres": 1})
    secrets, first = generated_secrets(cluster, space), checksums(cluster, space)
    assert set(secrets) == {"baton-auth", "baton-nats", "baton-postgres"}

    change = {"config": {"log": {"level": "debug"}}}
    deploy(cluster, space, "upgrade", "baton", CHART, values=change)
    await_pods(cluster, space, dict.fromkeys(SERVICES, 2) | {"nats": 3, "postgres": 1})
    assert not first.items() & checksums(cluster, space).items()
    assert generated_secrets(cluster, space) == secrets

    deploy(cluster, space, "rollback", "baton", "1")
    assert checksums(cluster, space) == first
    config = cluster.items(f"/api/v1/namespaces/{space}/configmaps")["baton-config"]
    assert "debug" not in config["data"]["baton.yaml"]
    assert generated_secrets(cluster, space) == secrets


def test_a_reinstall_keeps_the_passwords_of_the_volumes_that_remain(cluster):
    space = cluster.restricted_namespace("laptop")
    deploy(cluster, space, "install", "baton", CHART, *LAPTOP)
    await_pods(cluster, space, dict.fromkeys((*SERVICES, "nats", "postgres"), 1))
    secrets = generated_secrets(cluster, space)
    deploy(cluster, space, "uninstall", "baton")
    deploy(cluster, space, "install", "baton", CHART, *LAPTOP)
    assert generated_secrets(cluster, space) == secrets


def test_gpu_production_installs_with_every_option(cluster):
    cluster.define("keda.sh", "v1alpha1", "ScaledObject")
    cluster.define("monitoring.coreos.com", "v1", "ServiceMonitor")
    cluster.define("monitoring.coreos.com", "v1", "PrometheusRule")
    space = cluster.restricted_namespace("production")
    preset = ("--values", CHART / "values-gpu.yaml")
    deploy(cluster, space, "install", "prod", CHART, *preset, values=EVERY_OPTION)
    single = (*SERVICES, "executor-payments", "triton")
    await_pods(cluster, space, dict.fromkeys(single, 1) | {"nats": 3})
    (triton,) = (pod for pod in pods(cluster, space) if component(pod) == "triton")
    assert triton["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] == "1"


def test_the_pod_of_helm_test_is_admitted_where_a_laxer_one_is_refused(cluster):
    path = f"/api/v1/namespaces/{cluster.restricted_namespace('hook')}/pods?dryRun=All"
    pod = render().of("Pod")["test"]
    del pod["metadata"]["namespace"]
    assert cluster.api.post(f"{path}&fieldValidation=Strict", json=pod).status_code == 201
    del pod["spec"]["securityContext"]["seccompProfile"]
    assert "violates PodSecurity" in cluster.api.post(path, json=pod).text
