"""The images of a run, built by Docker where it answers, and else by buildah."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.deploy import guides
from tests.deploy.chart import ROOT
from tests.e2e.cluster import say
from tests.support.nats import nats_program

TOOLS = Path(os.environ.get("E2E_TOOLS", ROOT / ".tools/e2e"))
"""Programs and layers that are kept between runs."""
RELEASE = "a9b6c38"

# No registry is asked for these, since the node has them.
RELEASED = "registry.example.com/baton:released"
BROKEN_SHOP = "registry.example.com/shop:broken"


def build_baton(builder, folder):
    """Builds the release, and runs the guides' builds, changing the example between them."""
    released = folder / "released"
    released.mkdir()
    tree = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", released], input=tree.stdout, check=True)
    builder.build(released, "-f", "infra/Dockerfile", "-t", RELEASED, *builder.base, ".")
    builder.build(ROOT, *builder.base, *guides.arguments("docker build", "deploy", 0))

    first, second = (guides.arguments("docker build", "own-code", block) for block in (0, 1))
    broken = [BROKEN_SHOP if word == _tag(second) else word for word in second]
    module = folder / "examples/deployment/returns.py"
    builder.build(folder, *first)
    module.write_text(module.read_text().replace("Refunded", "We have refunded"))
    builder.build(folder, *second)
    module.write_text(f"import not_installed\n{module.read_text()}")
    builder.build(folder, *broken)


def _tag(arguments):
    return arguments[arguments.index("-t") + 1]


class Docker:
    base = ()

    def __init__(self):
        self.tags = []

    def build(self, where, *arguments):
        subprocess.run(["docker", "build", *arguments], cwd=where, check=True)
        self.tags.append(_tag(arguments))


class Buildah:
    """Needs no registry. Each image is added to the OCI layout in `folder`/images."""

    base = ("--build-arg", "BASE=localhost/debian:e2e")

    def __init__(self, folder):
        self._folder = folder

    def build_stand_ins(self):
        say(f"Programs and layers are kept in {TOOLS} and {TOOLS}-layers")
        subprocess.run([ROOT / "infra/e2e/install.sh", TOOLS], check=True)
        prometheus = shutil.which("prometheus") or ROOT / ".tools/prometheus/prometheus"
        for program in (nats_program(), prometheus, ROOT / "infra/e2e/start-postgres.sh"):
            shutil.copy2(program, TOOLS)
        dockerfile = ROOT / "infra/e2e/stand-ins.Dockerfile"
        for name in ("debian", "pause", "nats", "postgres", "prometheus"):
            self.build(
                TOOLS, "-f", dockerfile, "-t", f"localhost/{name}:e2e", "--target", name, "."
            )

    def build(self, where, *arguments):
        """Takes the arguments of `docker build`."""
        tag = _tag(arguments)
        say(f"Building {tag}")
        self._run(where, "build", "--layers", "--pull-never", "--format=docker", *arguments)
        self._run(where, "push", "--disable-compression", tag, f"oci:{self._folder}/images:{tag}")

    def _run(self, where, *arguments):
        buildah = (ROOT / "infra/dev/buildah.sh", f"{TOOLS}-layers", "--storage-driver", "overlay")
        with (self._folder / "logs/build.log").open("ab") as log:
            subprocess.run([*buildah, *arguments], cwd=where, stdout=log, stderr=log, check=True)
