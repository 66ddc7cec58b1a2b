"""A one-node cluster for a machine with no Docker: a real kubelet, containerd and kube-proxy.

It lives in user, mount, network and PID namespaces of its own, and all of it ends with them. The
machine's kernel settings and cgroups are read-only there, so no pod's CPU or memory is limited.
"""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.deploy.chart import PROGRAMS, ROOT
from tests.deploy.control_plane import control_plane
from tests.e2e.cluster import Cluster
from tests.e2e.images import TOOLS
from tests.support.waiting import block_until

ADDRESS = "10.200.0.1"
_PODS = "10.244.0.0/24"
_VOLUMES = 100
"""Each installation uses up four."""
_DEBIAN = TOOLS / "node/debian"

_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:e2e"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{_DEBIAN}/usr/lib/cni", conf_dir = "/run/cni-config"}}
"""
_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": _PODS, "routes": [{"dst": "10.0.0.0/8"}]},
        }
    ],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "address": ADDRESS,
    "healthzPort": 0,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "oomScoreAdj": 0,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"nodefs.available": "1Gi"},
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
}
_COREFILE = f"""
cluster.local {{
  bind {ADDRESS}
  kubernetes cluster.local {{
    kubeconfig kubeconfig test
  }}
}}
"""


def run_isolated(folder, command):
    """Runs the command in new namespaces, and gives its exit code."""
    namespaces = "unshare --mount --net --pid --kill-child --mount-proc"
    init = _DEBIAN / "usr/bin/catatonit"
    inner = [ROOT / "infra/e2e/isolate.sh", folder, ADDRESS, init, "--", *command]
    paths = [PROGRAMS, TOOLS / "node/conda/bin", _DEBIAN / "usr/bin", _DEBIAN / "usr/sbin"]
    environment = os.environ | {"PATH": os.pathsep.join([*map(str, paths), os.environ["PATH"]])}
    wait_for_users = ["sh", "-c", f'read -r _ && exec {namespaces} "$@"', "sh"]
    with subprocess.Popen(
        ["unshare", "--user", *wait_for_users, *inner], stdin=subprocess.PIPE, env=environment
    ) as child:
        try:
            process, own = Path(f"/proc/{child.pid}"), Path("/proc/self/ns/user").readlink()
            block_until(lambda: (process / "ns/user").readlink() != own)
            for name in ("uid_map", "gid_map"):
                (process / name).write_text("0 0 65536")
            child.communicate(b"\n")
        finally:
            child.kill()
    return child.returncode


@contextmanager
def own_node(folder):
    """Starts the cluster, under `run_isolated`. Its programs end with the PID namespace."""
    routes = subprocess.check_output(["ip", "route"], text=True).split()
    assert routes[:3] == ["10.0.0.0/24", "dev", "node"], f"This network is not isolated: {routes}"
    home = folder / "node"
    home.mkdir()
    (home / "containerd.toml").write_text(_CONTAINERD)
    (home / "kubelet.json").write_text(json.dumps(_KUBELET))
    (home / "Corefile").write_text(_COREFILE)
    Path("/run/cni-config").mkdir()
    Path("/run/cni-config/pods.conflist").write_text(json.dumps(_NETWORK))

    def start(program, flags, **variables):
        with (folder / f"logs/{program}.log").open("wb") as log:
            environment = os.environ | variables
            subprocess.Popen(
                [program, *flags.split()], cwd=home, env=environment, stdout=log, stderr=log
            )

    start("containerd", "--config containerd.toml")
    with control_plane(home, controllers="*") as plane:
        _import_images(folder / "images")
        node = "--kubeconfig kubeconfig --hostname-override node"
        start("kubelet", f"{node} --config kubelet.json --node-ip {ADDRESS}")
        start("kube-scheduler", "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false")
        start("coredns", "-conf Corefile")
        start(
            "kube-proxy",
            f"{node} --proxy-mode nftables --cluster-cidr {_PODS} --oom-score-adj 0 "
            "--conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 "
            "--conntrack-tcp-timeout-close-wait 0 --healthz-bind-address 127.0.0.1",
            LD_LIBRARY_PATH=os.pathsep.join(map(str, _DEBIAN.glob("usr/lib/*-linux-gnu"))),
        )
        for number in range(_VOLUMES):
            plane.create("/api/v1/persistentvolumes", _volume(number))
        block_until(lambda: plane.items("/api/v1/nodes"), 120)
        images = {name: f"localhost/{name}:e2e" for name in ("nats", "postgres", "prometheus")}
        yield Cluster(folder, home / "kubeconfig", ADDRESS, ADDRESS, images)


def _import_images(layout):
    load = 'tar -C "$0" -c . | ctr --namespace k8s.io images import - >/dev/null'
    subprocess.run(["bash", "-o", "pipefail", "-c", load, layout], check=True)


def _volume(number):
    """There is no provisioner, so claims take these."""
    path = Path(f"/var/lib/volumes/{number}")
    path.mkdir(parents=True)
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    spec = {
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
    }
    return {"metadata": {"name": f"disk-{number}"}, "spec": spec}
