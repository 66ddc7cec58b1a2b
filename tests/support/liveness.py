"""Whether a process still runs."""

import psutil


def is_gone(process):
    """Whether a psutil process has ended, reaped or not."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
