"""A one-node cluster for Linux with Docker, on the published NATS and PostgreSQL images."""

import json
import subprocess
from contextlib import contextmanager

from tests.e2e.cluster import Cluster

_NAME = "baton-e2e"


@contextmanager
def kind_node(folder, tags):
    shared, kubeconfig = str(folder / "shared"), folder / "kubeconfig"
    node = {"role": "control-plane", "extraMounts": [{"hostPath": shared, "containerPath": shared}]}
    config = {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "nodes": [node]}
    (folder / "kind.json").write_text(json.dumps(config))
    _kind("create", "cluster", "--config", folder / "kind.json", "--kubeconfig", kubeconfig)
    try:
        _kind("load", "docker-image", *tags)
        [found] = json.loads(
            subprocess.check_output(["docker", "inspect", f"{_NAME}-control-plane"])
        )
        network = found["NetworkSettings"]["Networks"]["kind"]
        images = {"prometheus": "prom/prometheus:v3.5.0"}
        yield Cluster(folder, kubeconfig, network["IPAddress"], network["Gateway"], images)
    finally:
        _kind("delete", "cluster", "--kubeconfig", kubeconfig)


def _kind(*arguments):
    subprocess.run(["kind", *arguments, "--name", _NAME], check=True)
