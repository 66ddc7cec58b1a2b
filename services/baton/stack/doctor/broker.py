"""NATS: its version, JetStream, replicas and room."""

import asyncio
import os
import shutil
from pathlib import Path

from baton.broker.bus import Bus, connect
from baton.broker.intake import Storage, read_storage
from baton.broker.jetstream.streams import DEAD, HOPS
from baton.broker.version import MIN_VERSION, WANTED
from baton.config.settings import Settings
from baton.core import limits
from baton.core.errors import BatonError
from baton.core.jsonvalue import Json
from baton.stack.doctor.finding import Finding, Findings, failed, ok, warning
from baton.stack.nats_binary import find_nats_server, version_of

_DEFAULT_MAX_PAYLOAD_BYTES = 2 * limits.MESSAGE_BYTES
_RESTORE_QUORUM = "Bring back most of the NATS servers"


async def examine(settings: Settings) -> Findings:
    url = settings.nats.url
    try:
        if url is None:
            yield await asyncio.to_thread(_private_program)
            yield _private_room(settings.data_dir)
            return
        async with connect(url, settings, limits.DOCTOR_CONNECT_S) as bus:
            async for finding in _shared(bus, settings):
                yield finding
    except BatonError as error:
        fix = (
            "Start NATS (in a cluster, most of its servers), or correct nats.url and credentials"
            if url
            else "Put nats-server on PATH, or set nats.url to a running server"
        )
        yield failed(error.message, fix)


def _private_program() -> Finding:
    program = find_nats_server()
    return ok(f"a private nats-server {_dotted(version_of(program))}, from {program}")


def _private_room(data_dir: Path) -> Finding:
    folder = next(each for each in (data_dir, *data_dir.absolute().parents) if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        return failed(f"cannot write in {folder}", "Set data_dir to a folder that you can write")
    free_bytes = shutil.disk_usage(folder).free
    fact = f"{_size(free_bytes)} free for {data_dir}"
    if free_bytes < 2 * limits.DISK_RESERVE_BYTES:
        return failed(f"only {fact}", "Free some space, or set data_dir to another disk")
    return ok(fact)


async def _shared(bus: Bus, settings: Settings) -> Findings:
    greeting = bus.greeting
    version = greeting["version"]
    if bus.version < MIN_VERSION:
        yield failed(f"NATS {version} can lose tasks", f"Upgrade it to {WANTED}")
    if not greeting.get("jetstream"):
        yield failed(f"NATS {version} runs without JetStream", "Start it with --jetstream")
        return
    if greeting["max_payload"] < _DEFAULT_MAX_PAYLOAD_BYTES:
        fact = f"NATS takes messages of only {greeting['max_payload']:,} bytes"
        yield failed(fact, "Raise its max_payload to the default of 1 MB")
    storage = await read_storage(bus, settings)
    yield ok(f"NATS {version}, with JetStream")
    listed = await bus.api("STREAM.LIST", {"subject": "baton.>"})
    streams = {each["config"]["name"]: each for each in listed["streams"] or ()}
    if missing := listed.get("missing"):
        yield failed(f"no server answers for {', '.join(missing)}", _RESTORE_QUORUM)
    else:
        yield _replicas(settings.nats.replicas, "cluster" in greeting, streams.get(HOPS.name))
    yield _room(storage)
    if DEAD.name in streams and (count := streams[DEAD.name]["state"]["messages"]):
        fix = "See why with `baton dead-letters list`, mend that, then `baton dead-letters replay`"
        yield warning(f"{count:,} messages were set aside as dead letters", fix)


def _replicas(wanted: int, clustered: bool, stream: Json) -> Finding:
    if wanted > 1 and not clustered:
        fact = f"nats.replicas is {wanted}, and this server is in no cluster"
        return failed(fact, f"Set nats.replicas to 1, or run a cluster of {wanted} servers")
    if wanted == 1 and clustered:
        fact = "one server of the cluster holds each message, so tasks stop while it is down"
        return warning(fact, "Set nats.replicas to 3")
    if stream is None:
        return ok("no streams yet: the first service to start creates them")
    cluster = stream.get("cluster", {})
    current = 1 + sum(peer["current"] for peer in cluster.get("replicas", ()))
    if clustered and not cluster.get("leader"):
        return failed("the streams have no leader", _RESTORE_QUORUM)
    if current < wanted:
        fix = "Bring back the NATS servers that are down; if nats.replicas changed, restart Baton"
        return warning(f"only {current} of {wanted} replicas are current", fix)
    return ok(f"{current} of {wanted} replicas current")


def _room(storage: Storage) -> Finding:
    used_bytes, limit_bytes = storage
    if limit_bytes is None:
        fact = f"{_size(used_bytes)} used of no known limit, so intake cannot stop in time"
        return warning(fact, "Set nats.max_bytes to the server's max_file_store")
    fact = f"{_size(used_bytes)} used of {_size(limit_bytes)}"
    if used_bytes >= limit_bytes * limits.INTAKE_WATERMARK:
        fix = "See that a recorder is running, or give NATS more disk and raise nats.max_bytes"
        return failed(f"{fact}, so new tasks are refused", fix)
    return ok(fact)


def _size(size_bytes: int) -> str:
    return f"{size_bytes / limits.MIB:,.0f} MiB"


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
