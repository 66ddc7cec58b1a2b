"""A cluster as an operator sees it: through a shell that has kubectl, Helm and `baton`."""

import asyncio
import json
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.deploy.chart import PROGRAMS

PATIENCE_S = 420


class ShellError(Exception):
    """A command, and all that it wrote."""


@dataclass
class Cluster:
    folder: Path
    """Where commands run. The node has its sub-folder `shared` at the same path."""
    kubeconfig: Path
    node_address: str
    own_address: str
    """Where pods reach this process."""
    images: dict
    """Of Prometheus, and of any server for which the chart's own cannot be pulled."""
    variables: dict = field(default_factory=dict)

    async def sh(self, script, given=""):
        """What a script printed. Whatever it has left in the background is ended."""
        path = os.pathsep.join(
            [str(Path(sys.executable).parent), str(PROGRAMS), os.environ["PATH"]]
        )
        # kubectl and Helm keep caches in the home folder.
        own = {"PATH": path, "KUBECONFIG": self.kubeconfig, "HOME": self.folder}
        environment = os.environ | self.variables | own
        with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as told:
            shell = await asyncio.create_subprocess_exec(
                *("bash", "-euo", "pipefail", "-c", script),
                stdin=asyncio.subprocess.PIPE,
                stdout=printed,
                stderr=told,
                cwd=self.folder,
                env=environment,
                start_new_session=True,
            )
            with suppress(TimeoutError):
                try:
                    await asyncio.wait_for(shell.communicate(given.encode()), 2 * PATIENCE_S)
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(shell.pid, signal.SIGKILL)
            printed.seek(0)
            told.seek(0)
            if await shell.wait():
                raise ShellError(f"{script}\n{printed.read()}{told.read()}")
            return printed.read()

    async def kubectl(self, arguments, given=""):
        return await self.sh(f"kubectl --namespace baton {arguments}", given)

    async def get(self, what):
        return json.loads(await self.kubectl(f"get {what} --output json"))

    async def apply(self, manifests):
        await self.kubectl("apply --filename -", manifests)

    async def address_of(self, service):
        """HOST:PORT of a NodePort Service's first port."""
        port = (await self.get(f"service {service}"))["spec"]["ports"][0]["nodePort"]
        return f"{self.node_address}:{port}"

    async def pods(self):
        """Those of the release that should be running."""
        labels = "app.kubernetes.io/instance=baton,app.kubernetes.io/component!=test"
        return (await self.get(f"pods --selector '{labels}'"))["items"]

    async def settled(self):
        """Returns when each workload has all its pods ready, and no other is left."""

        async def is_settled():
            workloads = (
                await self.get("deployments,statefulsets --selector app.kubernetes.io/instance")
            )["items"]
            wanted, pods = sum(each["spec"]["replicas"] for each in workloads), await self.pods()
            return len(pods) == wanted == sum(map(_is_ready, pods))

        await eventually(is_settled)


def say(text):
    print(f"{time.strftime('%H:%M:%S')}  {text}", flush=True)


async def eventually(condition):
    """The first truthy value of an async function that is too costly to call without a pause."""
    async with asyncio.timeout(PATIENCE_S):
        while not (value := await condition()):
            await asyncio.sleep(2)
    return value


def _is_ready(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
