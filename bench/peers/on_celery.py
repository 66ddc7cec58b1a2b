"""Celery on Redis: a chain, and a chord. The workers import this module too."""

from contextlib import asynccontextmanager

from celery import Celery, chain, group

from bench.peers import workloads
from bench.peers.driver import Engine, drive
from bench.peers.workloads import BRANCHES, CHAIN, TOP

_RESULT_S = 300

app = Celery("bench")
app.conf.update(
    task_acks_late=True,  # Or a worker that dies loses the step that it was running.
    worker_prefetch_multiplier=64,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)


@app.task(name="extend", ignore_result=True)
def extend(text, mark):
    """A chain hands its value on in the next message, so only some results need storing."""
    return workloads.extend(text, mark)


@app.task(name="extend_and_store")
def extend_and_store(text, mark):
    return workloads.extend(text, mark)


@app.task(name="join")
def join(texts):
    return workloads.join(texts)


def canvas(workload, text):
    if workload == "chain":
        first, *middle, last = CHAIN
        return chain(extend.s(text, first), *map(extend.s, middle), extend_and_store.s(last))
    return chain(extend.s(text, TOP), group(map(extend_and_store.s, BRANCHES)), join.s())


@asynccontextmanager
async def connect(url):
    app.conf.update(broker_url=url, result_backend=url)
    kept = []  # A result unsubscribes when it is collected, which may be amid another's request.

    async def many(workload, texts):
        sent = [canvas(workload, text).delay() for text in texts]
        kept.extend(sent)
        return [result.get(timeout=_RESULT_S, follow_parents=False) for result in sent]

    async def one(workload, text):
        return (await many(workload, [text]))[0]

    yield Engine(one, many)


if __name__ == "__main__":
    drive(connect)
