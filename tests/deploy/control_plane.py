"""A real Kubernetes control plane on loopback. Until a node joins, pods are made but never run."""

import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import httpx2
import trustme

from tests.deploy.chart import PROGRAMS, helm
from tests.support.waiting import block_until, free_port

_START_S = 150


class Cluster:
    def __init__(self, api, kubeconfig):
        self.api = api
        self._kubeconfig = kubeconfig

    def helm(self, namespace, *arguments, values=None):
        where = ("--kubeconfig", self._kubeconfig, "--namespace", namespace)
        return helm(*arguments, *where, values=values)

    def items(self, path):
        """A collection, by name."""
        found = self.api.get(path).raise_for_status().json()["items"]
        return {each["metadata"]["name"]: each for each in found}

    def create(self, path, body):
        self.api.post(path, json=body).raise_for_status()

    def restricted_namespace(self, name):
        """Make a namespace that refuses, and warns of, whatever is not "restricted"."""
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        self.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        block_until(lambda: self.items(f"/api/v1/namespaces/{name}/serviceaccounts"), _START_S)
        return name

    def define(self, group, version, kind):
        """Accept a custom resource, whatever its fields."""
        plural = f"{kind.lower()}s"
        schema = {
            "openAPIV3Schema": {"x-kubernetes-preserve-unknown-fields": True, "type": "object"}
        }
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        block_until(lambda: plural in self.api.get(f"/apis/{group}/{version}").text)


@contextmanager
def control_plane(folder, controllers="deployment,replicaset,statefulset,serviceaccount"):
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    token, trust = _write_credentials(folder, port)
    with ExitStack() as stack:

        def start(program, flags):
            log = stack.enter_context((folder / f"{program}.log").open("wb"))
            command = [PROGRAMS / program, *flags.split()]
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start(
            "etcd",
            f"--data-dir etcd --unsafe-no-fsync --listen-client-urls {store} "
            f"--advertise-client-urls {store} --listen-peer-urls {peer}",
        )
        server = start(
            "kube-apiserver",
            f"--etcd-servers {store} --secure-port {port} --bind-address 127.0.0.1 "
            "--advertise-address 127.0.0.1 --endpoint-reconciler-type none --watch-cache=false "
            "--kubelet-preferred-address-types InternalIP "
            "--tls-cert-file server.pem --tls-private-key-file server.pem "
            "--token-auth-file tokens.csv --authorization-mode AlwaysAllow --anonymous-auth=false "
            "--service-account-issuer test --service-account-key-file server.pem "
            "--service-account-signing-key-file server.pem --service-cluster-ip-range 10.0.0.0/24",
        )
        headers = {"Authorization": f"Bearer {token}"}
        api = stack.enter_context(
            httpx2.Client(
                base_url=f"https://127.0.0.1:{port}", headers=headers, verify=trust, timeout=60
            )
        )
        block_until(lambda: _is_ready(api, server, folder), _START_S)
        start(
            "kube-controller-manager",
            "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false "
            f"--kube-api-qps 200 --kube-api-burst 200 --controllers {controllers}",
        )
        yield Cluster(api, folder / "kubeconfig")


def _write_credentials(folder, port):
    token, authority = secrets.token_hex(16), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(mode=0o600)
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return token, ssl.create_default_context(cafile=folder / "ca.pem")


def _is_ready(api, server, folder):
    assert server.poll() is None, (folder / "kube-apiserver.log").read_text()
    try:
        return api.get("/readyz").is_success
    except httpx2.TransportError:
        return False
