"""A real Prometheus on loopback, and the files that Baton ships for it."""

import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
import yaml

from tests.support.waiting import free_port

ROOT = Path(__file__).resolve().parents[2]
ALERTS = ROOT / "infra/monitoring/alerts.yaml"
DASHBOARD = ROOT / "infra/monitoring/dashboard.json"
MANUAL = ROOT / "docs/guides/monitoring.md"
METRICS = ROOT / "docs/reference/metrics.md"

_PATH = os.pathsep.join((str(ROOT / ".tools/prometheus"), os.environ["PATH"]))
PROMETHEUS, PROMTOOL = (shutil.which(name, path=_PATH) for name in ("prometheus", "promtool"))
needs_prometheus = pytest.mark.skipif(
    not (PROMETHEUS and PROMTOOL), reason="`make prometheus` installs Prometheus and promtool"
)


def alert_rules():
    return [
        rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]
    ]


class Prometheus:
    def __init__(self, session):
        self._session = session

    async def query(self, expression):
        """Each series that it gives now, as (labels, value). Nothing while it is starting."""
        try:
            response = await self._session.post("/api/v1/query", data={"query": expression})
        except aiohttp.ClientConnectionError:
            return []
        if response.status == 503:
            return []
        answer = await response.json()
        assert answer["status"] == "success", f"{expression}: {answer}"
        return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]

    async def value(self, expression):
        """The value of an expression that gives one series, or None if it gives none."""
        series = await self.query(expression)
        assert len(series) <= 1, f"{expression} gives {series}"
        return series[0][1] if series else None


@asynccontextmanager
async def scraping(folder, targets, labels):
    """Scrape the targets, giving their series those labels unless they have their own."""
    job = {
        "job_name": "baton",
        "honor_labels": True,
        "static_configs": [{"targets": targets, "labels": labels}],
    }
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yaml", "--storage.tsdb.path=series", "--log.level=warn"]
    server = subprocess.Popen([PROMETHEUS, *options, f"--web.listen-address={address}"], cwd=folder)
    try:
        async with aiohttp.ClientSession(f"http://{address}") as session:
            yield Prometheus(session)
    finally:
        server.kill()
        server.wait()
