"""Runs a rendered chart's pods as processes, changing only addresses and paths.

Each pod has a loopback address of its own, so it keeps its ports. That address replaces 0.0.0.0,
and the names that the chart's Services would give the pod. Each mount is a folder.
"""

import base64
import os
import random
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.deploy.chart import selects
from tests.support.nats import nats_program


@dataclass
class Pod:
    name: str
    labels: dict
    spec: dict
    address: str
    folder: Path
    process: subprocess.Popen = None

    @property
    def container(self):
        (container,) = self.spec["containers"]
        return container

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def url(self, port, path):
        numbers = {each["name"]: each["containerPort"] for each in self.container["ports"]}
        return f"http://{self.address}:{numbers[port]}{path}"

    def passes(self, probe):
        assert self.process.poll() is None, f"{self.name} exited:\n{self.log}"
        url = self.url(**self.container[probe]["httpGet"])
        try:
            return httpx2.get(url).is_success
        except httpx2.TransportError:
            return False


class Node:
    """`secrets` are those that the user makes: a mapping of names to their keys and values."""

    def __init__(self, objects, folder, secrets=None):
        self.pods = {}
        self._files = {
            each["metadata"]["name"]: each["data"] for each in objects.of("ConfigMap").values()
        }
        self.secrets = dict(secrets or {})
        for secret in objects.of("Secret").values():
            self.secrets[secret["metadata"]["name"]] = {
                key: base64.b64decode(value).decode() for key, value in secret["data"].items()
            }
        network = f"127.{random.randrange(2, 255)}.{random.randrange(256)}"
        for name, template in _instances(objects):
            address = f"{network}.{len(self.pods) + 1}"
            pod = Pod(
                name, template["metadata"]["labels"], template["spec"], address, folder / name
            )
            self.pods[name.removeprefix("baton-")] = pod
        self.addresses = dict(self._dns_records(objects))
        """What to write in place of each name."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (pod.process for pod in self.pods.values() if pod.process):
            process.kill()
            process.wait()

    def start(self, name, programs=Path(sys.executable).parent):
        """`programs` stands for the image."""
        pod = self.pods[name]
        for mount in pod.container["volumeMounts"]:
            self._mount(pod, mount)
        entry_point = [nats_program()] if pod.container["name"] == "nats" else []
        words = (*pod.container.get("command", ()), *pod.container.get("args", ()))
        image = {"PATH": f"{programs}:{os.defpath}", "TMPDIR": self._remap(pod, "/tmp")}
        variables = {key: self._remap(pod, value) for key, value in self.environment(name).items()}
        with (pod.folder / "log").open("wb") as log:
            pod.process = subprocess.Popen(
                [*entry_point, *(self._remap(pod, word) for word in words)],
                env=image | variables,
                cwd=pod.folder,
                stdout=log,
                stderr=log,
            )
        return pod

    def environment(self, name):
        pod, variables = self.pods[name], {}
        for source in pod.container.get("envFrom", ()):
            variables |= self.secrets[source["secretRef"]["name"]]
        for entry in pod.container["env"]:
            match entry:
                case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                    value = self.secrets[secret][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    value = pod.name
                case _:
                    value = re.sub(r"\$\((\w+)\)", lambda use: variables[use[1]], entry["value"])
            variables[entry["name"]] = value
        return variables

    def _dns_records(self, objects):
        for service in objects.of("Service").values():
            name, spec = service["metadata"]["name"], service["spec"]
            for pod in self.pods.values():
                if not selects({"matchLabels": spec["selector"]}, pod.labels):
                    continue
                hosts = [name] + [f"{pod.name}.{name}"] * (pod.spec.get("subdomain") == name)
                numbers = {each["name"]: each["containerPort"] for each in pod.container["ports"]}
                for port in spec["ports"]:
                    target = numbers.get(port.get("targetPort"), port["port"])
                    for host in hosts:
                        yield f"{host}:{port['port']}", f"{pod.address}:{target}"

    def _mount(self, pod, mount):
        folder = pod.folder / mount["mountPath"].lstrip("/")
        folder.mkdir(parents=True, exist_ok=True)
        (volume,) = (each for each in pod.spec["volumes"] if each["name"] == mount["name"])
        for source in volume.get("projected", {}).get("sources", [volume]):
            for path, text in self._contents(source).items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(self._remap(pod, text))

    def _contents(self, source):
        match source:
            case {"configMap": {"name": name, "items": items}}:
                return {item["path"]: self._files[name][item["key"]] for item in items}
            case {"configMap": {"name": name}}:
                return self._files[name]
            case {"secret": {"name": name, "items": items}}:
                return {item["path"]: self.secrets[name][item["key"]] for item in items}
            case {"secret": {"secretName": name}}:
                return self.secrets[name]
        return {}

    def _remap(self, pod, text):
        mounts = "|".join(re.escape(each["mountPath"]) for each in pod.container["volumeMounts"])
        text = re.sub(rf"(?<![^\s\"])(?=(?:{mounts})(?![\w+-]))", str(pod.folder), text)
        text = re.sub(r"[\w.-]+:\d+", lambda name: self.addresses.get(name[0], name[0]), text)
        return text.replace("0.0.0.0", pod.address)


def _instances(objects):
    """One pod of each Deployment, and every pod of each StatefulSet."""
    for each in objects.of("Deployment").values():
        yield each["metadata"]["name"], each["spec"]["template"]
    for each in objects.of("Pod").values():
        yield each["metadata"]["name"], each
    for each in objects.of("StatefulSet").values():
        spec, template = each["spec"], each["spec"]["template"]
        claims = [{"name": claim["metadata"]["name"]} for claim in spec["volumeClaimTemplates"]]
        added = {"subdomain": spec["serviceName"], "volumes": template["spec"]["volumes"] + claims}
        for ordinal in range(spec["replicas"]):
            yield (
                f"{each['metadata']['name']}-{ordinal}",
                template | {"spec": template["spec"] | added},
            )
