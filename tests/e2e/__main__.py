"""`make e2e`: the chart on a real node. After a failure, it keeps the logs and exits with 1."""

import argparse
import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

from tests.deploy.chart import ROOT
from tests.e2e import images
from tests.e2e.cluster import say
from tests.e2e.kind import kind_node
from tests.e2e.node import own_node, run_isolated
from tests.e2e.release import fresh_release
from tests.e2e.stories import STORIES
from tests.support.postgres import docker_answers

_FETCH_MODELS = """
import asyncio
from tests.support.memory import LocalModels
asyncio.run(LocalModels().embed(["text"], None))
asyncio.run(LocalModels().rerank("query", ["text"], None))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--story", action="append", choices=STORIES, help="only this; may be repeated"
    )
    parser.add_argument("--isolated-in", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.story or STORIES
    if arguments.isolated_in:
        with own_node(arguments.isolated_in) as cluster:
            asyncio.run(_tell(names, cluster))
        return

    has_docker = docker_answers()
    needed = ("kind", "kubectl") if has_docker else ("buildah", "debootstrap", "micromamba", "ip")
    if missing := [program for program in needed if not shutil.which(program)]:
        sys.exit(f"Install {' and '.join(missing)} first.")
    if not has_docker and os.geteuid():
        sys.exit("Without Docker, this needs root.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the node is stopped.
    logs = Path(tempfile.mkdtemp(prefix="baton-e2e-"))
    say(f"Logs are in {logs}")
    with tempfile.TemporaryDirectory(dir=logs) as scratch:
        folder = Path(scratch)
        _prepare(folder)
        if has_docker:
            images.build_baton(docker := images.Docker(), folder)
            with kind_node(folder, docker.tags) as cluster:
                asyncio.run(_tell(names, cluster))
        else:
            (buildah := images.Buildah(folder)).build_stand_ins()
            images.build_baton(buildah, folder)
            again = [sys.executable, "-m", "tests.e2e", *sys.argv[1:], "--isolated-in", folder]
            if run_isolated(folder, again):
                sys.exit(1)
    shutil.rmtree(logs)


def _prepare(folder):
    """Lets the guides' commands work there, and adds the models that memory would download."""
    (folder / "logs").symlink_to(folder.parent)  # They alone outlive a failure.
    for name in ("charts", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    cache = {"HF_HUB_CACHE": images.TOOLS / "models"}
    subprocess.run([sys.executable, "-c", _FETCH_MODELS], env=os.environ | cache, check=True)
    shutil.copytree(images.TOOLS / "models", folder / "shared/huggingface/hub")
    (folder / "shared").chmod(0o777)  # For the pods' user. Nobody else can enter `folder`.


async def _tell(names, cluster):
    failed = []
    for name in names:
        say(f"{name}: {STORIES[name].__doc__}")
        try:
            async with fresh_release(cluster, name) as release:
                await STORIES[name](release)
        except Exception:  # noqa: BLE001 - the other stories are still worth their results
            traceback.print_exc()
            failed.append(name)
        say(f"{name}: {'FAILED' if name in failed else 'passed'}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main()
