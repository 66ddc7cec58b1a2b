"""The images of a run, built by Docker where it answers, and else by buildah."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.deploy.chart import ROOT
from tests.support.nats import nats_program

TOOLS = Path(os.environ.get("E2E_TOOLS", ROOT / ".tools/e2e"))
"""Programs and layers that are kept between runs."""
RELEASE = "a9b6c38"
EXAMPLE = ROOT / "examples/deployment"

# As the guides name them. No registry is asked, since the node has them.
CURRENT = "registry.example.com/baton:0.1.0"
RELEASED = "registry.example.com/baton:released"
SHOP = "registry.example.com/shop"

SHOP_EDITS = {
    "1": ("", ""),
    "2": ("Refunded", "We have refunded"),
    "broken": ("import baton", "import baton, not_installed"),
}
"""The versions of the example, each as a replacement in its module."""


def build_baton(builder, folder):
    """Builds Baton as it is, as it was released, and with each version of the example."""
    released = folder / "released"
    released.mkdir()
    tree = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", released], input=tree.stdout, check=True)
    for tag, source in ((CURRENT, ROOT), (RELEASED, released)):
        builder.build(tag, source, "--file", source / "infra/Dockerfile", *builder.base)
    for version, edit in SHOP_EDITS.items():
        shop = shutil.copytree(EXAMPLE, folder / f"shop-{version}")
        (shop / "returns.py").write_text((EXAMPLE / "returns.py").read_text().replace(*edit))
        builder.build(f"{SHOP}:{version}", shop, "--build-arg", f"BATON={CURRENT}")


class Docker:
    base = ()

    def __init__(self):
        self.tags = []

    def build(self, tag, context, *options):
        subprocess.run(["docker", "build", "--tag", tag, *options, context], check=True)
        self.tags.append(tag)


class Buildah:
    """Needs no registry. Each image is added to the OCI layout in `folder`/images."""

    base = ("--build-arg", "BASE=localhost/debian:e2e")

    def __init__(self, folder):
        self._folder = folder

    def build_stand_ins(self):
        subprocess.run([ROOT / "infra/e2e/install.sh", TOOLS], check=True)
        prometheus = shutil.which("prometheus") or ROOT / ".tools/prometheus/prometheus"
        for program in (nats_program(), prometheus, ROOT / "infra/e2e/start-postgres.sh"):
            shutil.copy2(program, TOOLS)
        dockerfile = ROOT / "infra/e2e/stand-ins.Dockerfile"
        for name in ("debian", "pause", "nats", "postgres", "prometheus"):
            self.build(f"localhost/{name}:e2e", TOOLS, "--file", dockerfile, "--target", name)

    def build(self, tag, context, *options):
        print(f"Building {tag}", flush=True)
        self._run(
            "build",
            "--layers",
            "--pull-never",
            "--format",
            "docker",
            "--tag",
            tag,
            *options,
            context,
        )
        self._run("push", "--disable-compression", tag, f"oci:{self._folder}/images:{tag}")

    def _run(self, *arguments):
        store = ("--storage-driver", "overlay", "--root", f"{TOOLS}-layers")
        # Its mounts end with their namespace, even if it is killed.
        command = ["unshare", "--mount", "buildah", *store, "--runroot", f"{TOOLS}-layers/run"]
        environment = os.environ | {"BUILDAH_ISOLATION": "chroot"}
        with (self._folder / "build.log").open("ab") as log:
            subprocess.run(
                [*command, *arguments], env=environment, stdout=log, stderr=log, check=True
            )
