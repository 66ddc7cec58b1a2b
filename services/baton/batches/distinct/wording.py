"""Likeness of wording: the share of runs of words, or *shingles*, that two texts have in common.

MinHash puts a text in a few buckets, such that like texts nearly always share one. Only those
that do are compared, and then exactly. A bucket holds only so many rows, which keeps the cost flat
when many share a phrase.
"""

import math
import unicodedata

import regex

from baton.core import ids

_SHINGLE_WORDS = 3
_MISSED = 0.001
"""The chance that two texts which are just alike enough share no bucket."""
_USUAL_BANDS = 20
_MAX_BANDS = 128
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"""
      [[{_UNSPACED}]&&\p{{L}}]\p{{M}}*            # Without spaces, each character is a word.
    | [[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+
    | [\p{{Sm}}\p{{Sc}}\p{{So}}]
    | (?<=\d\ ?)[-*/^](?=\ ?\d) | (?<!\w)-(?=\d)  # In arithmetic, these are no punctuation.
    """,
    regex.VERBOSE | regex.VERSION1,
)
_APOSTROPHES = str.maketrans("", "", "'\N{RIGHT SINGLE QUOTATION MARK}")


class Wording:
    """Compares texts at one `similarity`."""

    def __init__(self, similarity: float, salt: bytes) -> None:
        """`salt` keeps these buckets apart from those of other batches."""
        self._similarity = similarity
        self._salt = salt
        self._blank = None
        if similarity < 1:
            from datasketch import MinHash

            self._bands, width = _banding(similarity)
            self._blank = MinHash(self._bands * width, hashfunc=_low_bits, scheme="affine32")

    def shingles(self, text: str) -> frozenset[int]:
        """Their hashes. If only equal texts are alike, a text is one shingle."""
        plain = unicodedata.normalize("NFKC", text).casefold()
        words = _WORD.findall(plain.translate(_APOSTROPHES)) or plain.split()
        size = len(words) if self._similarity == 1 else min(_SHINGLE_WORDS, len(words))
        runs = (" ".join(words[at : at + size]) for at in range(len(words) - size + 1))
        return frozenset(_hash(run.encode(errors="replace")) for run in runs)

    def buckets(self, shingles: frozenset[int]) -> set[int]:
        """One is for the very same shingles, so a copy is found however crowded the others are."""
        found = {_hash(self._salt, str(sum(shingles)).encode())}
        if self._blank is not None:
            sketch = self._blank.copy()
            sketch.update_batch(shingles)
            bands = sketch.hashvalues.astype("<u4").reshape(self._bands, -1)
            found |= {_hash(self._salt, bytes([n]), band.tobytes()) for n, band in enumerate(bands)}
        return found

    def are_alike(self, one: frozenset[int], other: frozenset[int]) -> bool:
        common = len(one & other)
        return common / (len(one) + len(other) - common) >= self._similarity


def _banding(similarity: float) -> tuple[int, int]:
    """How many bands, of how many hashes. Wider ones bring fewer strangers together."""

    def bands(width: int) -> int:
        return math.ceil(math.log(_MISSED) / math.log1p(-(similarity**width)))

    width = 2 if similarity >= 0.3 else 1
    while width < _MAX_BANDS and bands(width + 1) <= _USUAL_BANDS:
        width += 1
    return min(bands(width), _MAX_BANDS), width


def _hash(*parts: bytes) -> int:
    return int.from_bytes(ids.digest(*parts, size=8), signed=True)


def _low_bits(shingle: int) -> int:
    return shingle & 0xFFFFFFFF
