"""What can be seen of a model besides its name, for those who keep its answers."""

import hashlib
from pathlib import Path

from baton.config.models import ModelSettings
from baton.core import ids, limits

_SAMPLE_BYTES = 64 * limits.KIB


def version_of(model: ModelSettings) -> str:
    """A digest of where the model is, and of its files. Raises OSError if they are not here."""
    if model.function:
        return model.function.version
    files = [model.path] if model.path else []
    if model.tokenizer:
        files += sorted(filter(Path.is_file, Path(model.tokenizer).glob("*")))
    facts = [sorted(model.urls), model.contract, model.context_tokens, *map(_sample, files)]
    return ids.digest_json(facts, size=8).hex()


def _sample(path: Path) -> str:
    """Weights that differ at all differ nearly everywhere, so a few places tell."""
    size, hasher = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        for eighth in range(8):
            file.seek(size * eighth // 8)
            hasher.update(file.read(_SAMPLE_BYTES))
    return f"{size} {hasher.hexdigest()}"
