"""Every query that Baton ships, against a real Prometheus that scrapes real processes."""

import asyncio
import json
import re
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from baton import BatonError
from tests.deploy.chart import SERVICES, needs_kubernetes, render
from tests.monitoring.prometheus import DASHBOARD, METRICS, alert_rules, needs_prometheus, scraping
from tests.planner.drafts import draft, planning, step
from tests.support import tools
from tests.support.model_server import Fault, scripted_model
from tests.support.nats import NatsServer
from tests.support.processes import Deployment
from tests.support.receiver import SECRET, VARIABLE, receiving
from tests.support.stack import Hosted, scripted_settings
from tests.support.waiting import free_port, until

pytestmark = [needs_prometheus, pytest.mark.asyncio(loop_scope="module")]

# As Prometheus Operator labels a release named baton.
TARGET_LABELS = {"namespace": "default", "service": "baton-metrics", "endpoint": "http"}
ECHO = {"tool": tools.name("echo")}
FAIL = {"tool": tools.name("fail"), "args": {"message": "no"}, "attempts": 1}
PAY = {"tool": tools.name("pay"), "args": {"path": "never-written", "amount": 1}}
PAYMENTS = [PAY["tool"]]
WAITING_PAYMENTS = 2

SELECTOR = re.compile(r"\b(baton_\w+)(\{[^}]*\})?")
GROUPING = re.compile(r"\b(?:by|on|without|ignoring) \(([^)]*)\)")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def prometheus(tmp_path_factory):
    """It has scraped a stack that did a little of everything, and has no `payments` executor."""
    folder = tmp_path_factory.mktemp("scraped")
    targets = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    faults = [Fault(429)]
    script = planning(draft(step("say")), then=lambda _: faults.pop() if faults else "Hello")
    async with AsyncExitStack() as exits:
        enter = exits.enter_async_context
        server = await enter(scraping(folder, targets, TARGET_LABELS))
        nats = exits.enter_context(NatsServer(folder / "nats"))
        deployment = await enter(
            Deployment(
                folder,
                nats={"url": nats.url, "max_bytes": 2**30},
                models=scripted_settings(await enter(scripted_model(script))),
                tools={**tools.MODULE, "pools": {"payments": PAYMENTS}},
                webhooks={"ops": (await enter(receiving())).webhook("ops")},
            )
        )
        front = deployment.add(
            "gateway recorder inference memory",
            BATON_GATEWAY__HTTP=targets[0],
            **{VARIABLE: SECRET},
        )
        back = deployment.add(
            "planner executor verifier --pool default", BATON_WORKERS__HTTP=targets[1]
        )
        await asyncio.gather(front.start(), back.start())
        await announce_payments(deployment.settings)
        await work(deployment.client)
        # A rate needs two samples, and these are the last series to appear.
        settled = "count(rate(baton_api_errors_total[1m])) + count(rate(baton_plans_total[1m]))"
        await until(lambda: server.query(settled), 60)
        yield server


async def announce_payments(settings):
    """An executor that comes and goes leaves its pool's tools in the catalogue."""
    host = Hosted(settings, ["executor"], ["payments"])
    await host.started()
    await host.stop()


async def work(client):
    greet = {"prompt": "Greet", "checks": [{"regex": "Hello"}, {"expr": "output"}]}
    for steps in ({"greet": greet}, *({"call": call} for call in (ECHO, FAIL))):
        await client.run(workflow={"steps": steps})
    for _ in range(WAITING_PAYMENTS):
        await client.submit(workflow={"steps": {"pay": PAY}})
    assert (await client.run("Say hello")).state == "succeeded"
    with pytest.raises(BatonError):
        await client.get("no-such-task")


async def check_names(prometheus, query, shown_labels=()):
    """Each selector matches something, and each label is one that those series have."""
    labels = set()
    assert SELECTOR.search(query), query
    for name, matchers in SELECTOR.findall(query):
        series = await prometheus.query(name + matchers)
        assert series, f"nothing matches {name}{matchers}, in {query}"
        labels.update(*(found for found, _ in series))
    grouped = {label for each in GROUPING.findall(query) for label in each.split(", ")}
    assert {*grouped, *shown_labels} <= labels, query


async def test_every_panel_of_the_dashboard_has_data(prometheus):
    dashboard = json.loads(DASHBOARD.read_text())
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
    assert len(targets) > 20
    for target in targets:
        query = target["expr"].replace("$namespace", ".*").replace("$__rate_interval", "1m")
        await check_names(prometheus, query)
        series = await prometheus.query(query)
        assert series, f"no data for {query}"
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(series[0][0]), query
    variable = dashboard["templating"]["list"][-1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    await check_names(prometheus, metric, [label])


async def test_every_alert_reads_series_that_exist_and_none_fires_without_cause(prometheus):
    for rule in alert_rules():
        shown = re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])
        await check_names(prometheus, rule["expr"], shown)
        assert await prometheus.query(rule["expr"]) == [], rule["alert"]


@needs_kubernetes
async def test_every_autoscaler_gets_one_number_even_for_a_pool_with_no_replicas(prometheus):
    values = {
        "autoscaling": {"prometheusUrl": "http://prometheus:9090"},
        "triton": {"enabled": True},
        "pools": {"payments": {"tools": PAYMENTS}},
    }
    demand = {}
    for name, scaler in render(values).of("ScaledObject").items():
        query = scaler["spec"]["triggers"][0]["metadata"]["query"]
        await check_names(prometheus, query)
        demand[name] = await prometheus.value(query)
    assert demand.pop("executor-payments") == WAITING_PAYMENTS
    assert demand == dict.fromkeys((*SERVICES, "triton"), 0)


async def test_what_happened_is_counted_once(prometheus):
    expected = {
        'baton_tasks_total{state="succeeded"}': 3,
        'baton_task_failures_total{code="tool_failed"}': 1,
        'baton_checks_total{verdict="passed"}': 2,
        'baton_tool_calls_total{outcome="succeeded"}': 1,
        'baton_tool_calls_total{outcome="failed"}': 1,
        'baton_policy_decisions_total{decision="permit"}': 2,
        'baton_plans_total{source="written"}': 1,
        'baton_api_requests_total{method="SubmitTask"}': 4 + WAITING_PAYMENTS,
        "baton_model_setbacks_total": 1,
    }
    assert {each: await prometheus.value(f"sum({each})") for each in expected} == expected
    assert await prometheus.value("max(baton_tasks_open)") == WAITING_PAYMENTS


async def test_the_manual_lists_exactly_the_metrics_that_exist(prometheus):
    series = await prometheus.query('{__name__=~"baton_.*"}')
    names = {re.sub("_(bucket|sum|count)$", "", labels["__name__"]) for labels, _ in series}
    listed = set(re.findall(r"^\| `(baton_\w+)`", METRICS.read_text(), re.MULTILINE))
    assert listed == names
