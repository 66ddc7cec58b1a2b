"""The steps that every contestant runs, and what a task must give.

chain: six steps in sequence. diamond: one step, four in parallel, and one that joins them.
"""

import hashlib
from functools import reduce

WORKLOADS = ("chain", "diamond")
INPUT_BYTES = 1024
STEP_BYTES = 200
CHAIN = "ABCDEF"
"""Each step leaves its own mark, so a step that is skipped, repeated or misplaced shows."""
TOP, BRANCHES, BOTTOM = "T", "WXYZ", "J"


def text_of(number):
    """An input that no other task has."""
    return hashlib.shake_128(b"%d" % number).hexdigest(INPUT_BYTES // 2)


def extend(text, mark):
    return text + mark * STEP_BYTES


def join(texts):
    return extend(texts[0] + "".join(text[-STEP_BYTES:] for text in texts[1:]), BOTTOM)


def expected(workload, text):
    return reduce(extend, CHAIN if workload == "chain" else TOP + BRANCHES + BOTTOM, text)
