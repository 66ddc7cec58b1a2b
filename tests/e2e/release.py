"""One installation of the chart, with a scripted model, and users who keep it busy."""

import asyncio
import base64
import json
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import takewhile
from pathlib import Path
from string import Template

import aiohttp

from baton import AsyncClient
from baton.broker.bus import retrying
from baton.config.settings import Settings
from baton.records.database import Database
from baton.records.engines import Location
from tests.chaos import work
from tests.chaos.bank import read_book
from tests.chaos.load import Load
from tests.deploy import guides
from tests.deploy.chart import ROOT
from tests.e2e.cluster import PATIENCE_S, eventually, say
from tests.support.model_server import scripted_model
from tests.support.waiting import until

_OPENING = guides.commands("deploy", 0)
_BEFORE_HELM = list(takewhile(lambda line: not line.startswith("helm "), _OPENING))
FROM_HELM_ON = _OPENING[len(_BEFORE_HELM) :]
HELM = "helm upgrade --install baton {chart} --namespace baton --wait --values values.yaml"
_MODEL_KEY = "a key that only the Secret has"
_USERS = 12
_ROWS = 10
_MODEL_S = 1.0
"""How long each answer takes, so that tasks are in flight without keeping the CPUs busy."""


class Release:
    def __init__(self, cluster, stack):
        self.cluster = cluster
        self.book = cluster.folder / "shared/book.jsonl"
        self.gate = asyncio.Event()
        """The model answers only while this is set."""
        self.model = self.client = self.load = None
        self._stack = stack
        self._script = work.fickle_model()

    async def answer(self, body):
        await asyncio.sleep(_MODEL_S)
        await self.gate.wait()
        return await self._script(body)

    def write_values(self, image=None, **config):
        """The guide's values.yaml, and what the stories need. Only NATS has several pods."""
        values = guides.values("deploy")
        values["config"]["models"]["default"]["url"] = self.model.url
        values["config"] |= {"tools": work.TOOLS, **config}
        values["services"]["inference"]["cacheClaim"] = "shared"
        little = {"resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}}
        shared = str(self.book.parent)
        values["services"]["executor"] = {
            "backlogPerReplica": 30,
            "maxReplicas": 3,
            "env": [{"name": "PYTHONPATH", "value": "/opt/bank"}],
            "volumes": [
                {"name": "bank", "configMap": {"name": "bank"}},
                {"name": "book", "persistentVolumeClaim": {"claimName": "shared"}},
            ],
            "volumeMounts": [
                {"name": "bank", "mountPath": "/opt/bank/tests/chaos"},
                {"name": "book", "mountPath": shared},
            ],
        }
        values |= {
            "image": image or values["image"],
            "defaults": {"replicas": 1, **little},
            "gateway": {"serviceType": "NodePort"},
            "autoscaling": {"prometheusUrl": "http://prometheus:9090"},
            "monitoring": {"serviceMonitor": True},
        }
        for server in ("nats", "postgres"):
            stand_in = self.cluster.images.get(server)
            values[server] = little | ({"image": stand_in} if stand_in else {})
        (self.cluster.folder / "values.yaml").write_text(json.dumps(values))

    async def prepare(self):
        """Follows the guide as far as Helm, and adds all else that the values refer to."""
        cluster, chaos = self.cluster, ROOT / "tests/chaos"
        cluster.variables["MODEL_KEY"] = _MODEL_KEY
        await self.follow(_BEFORE_HELM)
        await cluster.kubectl("label namespace baton pod-security.kubernetes.io/enforce=restricted")
        manifests = Template(Path(__file__).with_name("surroundings.yaml").read_text())
        await cluster.apply(manifests.safe_substitute(cluster.images, shared=self.book.parent))
        await cluster.kubectl(
            f"create configmap bank --from-file {chaos}/bank.py,{chaos}/errands.py"
        )

    async def destroy(self):
        """Deletes the namespace, and so both stores."""
        await self._stack.aclose()
        self.cluster.variables.clear()
        await self.cluster.sh("kubectl delete namespace baton && kubectl delete pv shared")

    async def install(self, chart="charts/baton"):
        await self.cluster.sh(HELM.format(chart=chart))
        await self.connect()

    async def follow(self, commands):
        """Runs a guide's commands as they stand, less Docker's: the node has the images."""
        kept = [line for line in commands if not line.startswith("docker ")]
        return await self.cluster.sh("\n".join(kept))

    async def connect(self):
        cluster, enter = self.cluster, self._stack.enter_async_context
        server = await cluster.address_of("baton-gateway")
        key = await self._secret("auth", "api-key")
        cluster.variables |= {"BATON_SERVER": server, "BATON_API_KEY": key}
        self.client = await enter(AsyncClient(server, api_key=key))
        password, address = (
            await self._secret("postgres", "password"),
            await cluster.address_of("audit"),
        )
        settings = Settings(database={"url": f"postgresql://baton:{password}@{address}/baton"})
        database = _Unmigrated(Location.of(settings), {})
        self._stack.push_async_callback(database.close)
        self.load = Load(self.client, database, self.book)

    @asynccontextmanager
    async def busy(self):
        """Keeps tasks and a batch in flight during the block, then sees them end, and audits."""
        load, is_open, batches = self.load, True, []

        async def user():
            while is_open:
                await load.release(1)

        async def batch_user():
            while is_open:
                batches.append(await self.submit_batch(f"batch {len(batches)}", _ROWS))
                await self.check_paid_once(batches[-1], _ROWS)

        async with asyncio.TaskGroup() as group:
            watchers = [
                group.create_task(each) for each in (retrying(load.watch), load.settle_doubts())
            ]
            users = [group.create_task(user()) for _ in range(_USERS)]
            users.append(group.create_task(batch_user()))
            await until(lambda: load.first_seen, PATIENCE_S)
            yield
            is_open = False
            await asyncio.wait_for(asyncio.gather(*users), PATIENCE_S)
            for watcher in watchers:
                watcher.cancel()
        findings, _ = await load.audit()
        say(f"{load.count} tasks, {len(batches)} batches, {len(load.doubts)} unknown outcomes")
        say(findings.by_name())
        assert not any(findings.by_name().values())
        await eventually(lambda: self.is_zero("baton_tasks_open"))

    async def survives(self, event):
        """Waits for the pods, and for every task that is in flight to be recorded."""
        began, in_flight = time.monotonic(), self.load.in_flight
        assert in_flight
        await self.cluster.settled()
        assert await self.load.until_recorded(in_flight, PATIENCE_S), f"stuck after: {event}"
        took_s = time.monotonic() - began
        say(f"{event}: {len(in_flight)} tasks in flight were recorded in {took_s:.0f} s")

    async def submit_batch(self, name, rows, workflow=work.WORKFLOW):
        inputs = [{"n": f"{name} {n}", "book": str(self.book)} for n in range(rows)]
        return await self.client.submit_batch(workflow=workflow, rows=inputs)

    async def results(self, batch_id):
        async with asyncio.timeout(PATIENCE_S):
            return [row async for row in self.client.results(batch_id)]

    async def check_paid_once(self, batch_id, rows):
        results = await self.results(batch_id)
        errors = [row["error"] for row in results]
        assert errors == [None] * rows, (errors, await self.client.get_batch(batch_id))
        paid = self.payments()
        assert [paid[row["task_id"]] for row in results] == [1] * rows

    def payments(self):
        return Counter(entry["task"] for entry in read_book(self.book) if entry["tool"] == "pay")

    async def query(self, expression):
        """The values that Prometheus has for it now."""
        url = f"http://{await self.cluster.address_of('prometheus')}/api/v1/query"
        async with aiohttp.request("GET", url, params={"query": expression}) as response:
            return [float(each["value"][1]) for each in (await response.json())["data"]["result"]]

    async def is_zero(self, gauge):
        return await self.query(f"max({gauge})") == [0]

    async def _secret(self, name, key):
        secret = await self.cluster.get(f"secret baton-{name}")
        return base64.b64decode(secret["data"][key]).decode()


class _Unmigrated(Database):
    """Migrating is for the deployment to do."""

    async def _ensure_schema(self):
        pass


@asynccontextmanager
async def fresh_release(cluster, name):
    """A namespace that is ready for `helm install`. After a failure, its pods' logs are saved."""
    async with AsyncExitStack() as stack:
        release = Release(cluster, stack)
        release.gate.set()
        release.book.unlink(missing_ok=True)
        model = scripted_model(release.answer, api_key=_MODEL_KEY, host=cluster.own_address)
        async with model as release.model:
            release.write_values()
            await release.prepare()
            try:
                yield release
            except Exception:
                await cluster.kubectl(f"cluster-info dump --output-directory logs/{name}")
                raise
            finally:
                await release.destroy()
