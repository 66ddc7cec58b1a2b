"""Names that every process derives alike, with nobody to hand them out."""

from functools import lru_cache
from hashlib import blake2b

from baton.core import jsonvalue
from baton.core.jsonvalue import Json
from baton.core.safeguards import safeguard

DEFAULT_MODEL = "default"
"""The key of `models` that a step uses when it names none."""

DEFAULT_TENANT = "default"
_RUN_CHARS = 32


def digest(*parts: bytes, size: int = 16) -> bytes:
    """A hash of the parts that also depends on where each one ends."""
    hasher = blake2b(digest_size=size)
    for part in parts:
        hasher.update(len(part).to_bytes(8))
        hasher.update(part)
    return hasher.digest()


def digest_json(facts: Json, size: int = 16) -> bytes:
    """A hash of a value's compact text, so the order of its keys matters."""
    return digest(jsonvalue.dumps(facts).encode(errors="surrogatepass"), size=size)


def task_key(tenant: str, task_id: str) -> str:
    """What the broker and the database know a task by. Users' text never enters a subject."""
    return digest(tenant.encode(), task_id.encode()).hex()


@lru_cache(maxsize=4096)
def tenant_key(tenant: str) -> str:
    """What a tenant's queues are known by. The default tenant's need no such name."""
    return "" if tenant == DEFAULT_TENANT else digest(tenant.encode(), size=8).hex()


def run_id(at: float, entropy: bytes) -> str:
    """Names one life of a task. Later runs sort later, which keeps the database's indexes warm."""
    return f"{int(at * 1e6):014x}{entropy.hex()}"


def run_in(run: str, partition: int) -> str:
    """A new run's id, made to say which partition holds its values and timers."""
    return f"{run}{partition:02x}" if partition else run


def partition_of_run(run: str) -> int:
    return int(run[_RUN_CHARS:] or "0", 16)


@safeguard("successors have ids of their own")
def hop_id(parent: bytes, position: int) -> bytes:
    """The id of a hop's successor."""
    return blake2b(parent + position.to_bytes(4), digest_size=16).digest()


def model_callee(name: str) -> str:
    """A model, as something whose change makes the calls that it answered stale."""
    return f"model:{name}"


def tool_callee(name: str) -> str:
    """Likewise a tool."""
    return f"tool:{name}"


def tool_call_key(tool: str, arguments_json: str) -> bytes:
    """What makes two calls the same, whoever makes them."""
    return digest(tool.encode(), arguments_json.encode())


def question_id(key: str, hop: bytes) -> str:
    """Holds the task's key, so that an answer needs nothing else to find its way."""
    return key + hop[:4].hex()


def key_of_question(question: str) -> str:
    """The key of the task that asked."""
    return question[:32]
