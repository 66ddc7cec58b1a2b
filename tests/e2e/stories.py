"""What operators do. Each story has an installation of its own."""

import itertools
from collections import Counter

import pytest

from tests.chaos import work
from tests.deploy.chart import SERVICES
from tests.deploy.guides import commands
from tests.e2e import images
from tests.e2e.autoscaler import autoscaler
from tests.e2e.cluster import PATIENCE_S, ShellError, eventually, say
from tests.e2e.release import FROM_HELM_ON, HELM
from tests.support.waiting import until


async def install(release):
    """The guide's installation runs a batch and a Python workflow, and is scraped."""
    assert "76127" in await release.follow(FROM_HELM_ON)
    await release.follow(commands("deploy", 1))
    await release.connect()
    await release.check_paid_once(await release.submit_batch("first", 10), 10)
    errand = {"n": "errand", "book": str(release.book)}
    task = await release.client.run(workflow=work.FUNCTION, input=errand)
    assert task.output["pay"].startswith(f"{task.output['seed']} left"), task

    async def is_scraped():
        succeeded = await release.query('sum(baton_tasks_total{state="succeeded"})')
        return (await release.query("up"), succeeded) == ([1] * len(SERVICES), [13])

    await eventually(is_scraped)
    await _check_no_restarts(release)


async def disruption(release):
    """Every pod is deleted in turn, and the executors are scaled, amid tasks."""
    kubectl = release.cluster.kubectl
    await release.install()
    async with release.busy():
        for component in (*SERVICES, "postgres"):
            await kubectl(f"delete pods --selector app.kubernetes.io/component={component}")
            await release.survives(f"{component} deleted")
        for replicas in (3, 1):
            await kubectl(f"scale deployment baton-executor --replicas {replicas}")
            await release.survives(f"executors scaled to {replicas}")
        await kubectl("rollout restart statefulset baton-nats")
        await kubectl("rollout status statefulset baton-nats")
        await release.survives("NATS restarted, a server at a time")
        await kubectl("delete pods --selector app.kubernetes.io/component=nats")
        await release.survives("NATS deleted")
        await _check_no_restarts(release)
        await kubectl("delete pods --selector app.kubernetes.io/instance=baton --grace-period 1")
        await release.survives("every pod killed")


async def autoscaling(release):
    """A backlog adds executors, and its end takes them away."""

    async def has(replicas):
        status = (await release.cluster.get("deployment baton-executor"))["status"]
        return status["replicas"] == status.get("readyReplicas") == replicas

    await release.install()
    async with autoscaler(release, "baton-executor"):
        release.gate.clear()
        batch_id = await release.submit_batch("backlog", 90)
        await eventually(lambda: has(3))
        say("the backlog brought three executors")
        release.gate.set()
        await release.check_paid_once(batch_id, 90)
        await eventually(lambda: has(1))


async def upgrade(release):
    """The released chart and image give way to the current ones, amid tasks and a batch."""
    release.write_values(images.RELEASED, tools={"python": ["tests.chaos.bank"]})
    await release.install("released/charts/baton")
    load = release.load
    load.numbers = (n for n in itertools.count() if not (work.is_nested(n) or work.is_function(n)))
    waiting = await release.client.submit(workflow={"steps": {"ask": {"ask": "Upgraded?"}}})
    # So that old and new pods work side by side for longer than they would.
    await release.cluster.sh(
        "kubectl -n baton get deployments -l app.kubernetes.io/instance=baton -o name | "
        """xargs kubectl -n baton patch --patch '{"spec": {"minReadySeconds": 30}}'"""
    )
    async with release.busy():
        release.write_values()
        await release.cluster.sh(HELM.format(chart="charts/baton"))
        await release.survives("upgraded")
        load.numbers = itertools.count(load.released[-1] + 1)
        await release.client.answer(await _question_of(release, waiting), "yes")
        assert (await release.client.wait(waiting)).output == "yes"
        enough = load.count + 20
        await until(lambda: load.count > enough, PATIENCE_S)
    await _check_no_restarts(release)


async def own_code(release):
    """A folder of code is deployed and replaced, and a version that cannot load is kept out."""
    await release.install()
    assert "Refunded €12.50 on order 7" in await release.follow(commands("own-code", 0))
    client = release.client
    task_id = await client.submit(workflow="returns:take_back", input={"order": 8, "cents": 300})
    question_id = await _question_of(release, task_id)

    await release.follow(commands("own-code", 1))
    with pytest.raises(ShellError, match="not ready"):
        await release.cluster.sh(
            "helm upgrade baton charts/baton --namespace baton --reuse-values --wait --timeout 45s "
            f"--set services.executor.image={images.BROKEN_SHOP}"
        )
    await client.answer(question_id, True)
    assert (await client.wait(task_id)).output == "We have refunded €3.00 on order 8."
    calls = [
        event.details["tool"]
        async for event in client.watch(task_id)
        if event.kind == "tool_called"
    ]
    assert calls == ["returns.send_label", "returns.refund"]

    async def logs_say_why():
        executors = "--selector app.kubernetes.io/component=executor"
        return "not_installed" in await release.cluster.kubectl(f"logs {executors} --ignore-errors")

    await eventually(logs_say_why)
    await release.cluster.sh("helm rollback baton --namespace baton --wait")
    await release.cluster.settled()


async def restore(release):
    """A backup taken amid a batch is restored beside the NATS that went on, then without it."""
    rows = 60
    release.write_values(workers={"slots": 8})
    await release.install()
    batch_id = await release.submit_batch("kept", rows)
    await until(lambda: len(release.payments()) >= 10, PATIENCE_S)
    release.gate.clear()
    await release.follow(commands("backup", 0))
    release.gate.set()
    await release.check_paid_once(batch_id, rows)

    await release.follow(commands("backup", 1))
    outcomes = _outcomes(await release.results(batch_id))
    say(f"restored beside NATS: {outcomes}")
    assert outcomes.keys() == {"succeeded", "lost"}
    assert outcomes.total() == rows

    await release.destroy()
    await release.prepare()
    await release.install()
    await release.follow(commands("backup", 1))
    await release.results(batch_id)
    batch = await release.client.get_batch(batch_id)
    say(f"restored in a new installation: {batch.rows}")
    assert "may have run" in batch.pause_reason
    assert min(batch.rows.succeeded, batch.rows.queued) > 0
    assert list(release.payments().values()) == [1] * rows


STORIES = {
    story.__name__.replace("_", "-"): story
    for story in (install, disruption, autoscaling, upgrade, own_code, restore)
}


def _outcomes(rows):
    return Counter(row["error"]["code"] if row["error"] else row["state"] for row in rows)


async def _question_of(release, task_id):
    question = await eventually(lambda: anext(release.client.pending(task_id=task_id), None))
    return question.question_id


async def _check_no_restarts(release):
    restarted = [
        pod["metadata"]["name"]
        for pod in await release.cluster.pods()
        if pod["status"]["containerStatuses"][0]["restartCount"]
    ]
    assert not restarted
