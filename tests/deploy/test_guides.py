"""What needs no node, of the guides to deploying. `make e2e` follows them on one."""

import json
import os
import re
import subprocess
from urllib.parse import urlsplit

import pytest

from baton.config.settings import Settings
from tests.deploy import guides
from tests.deploy.chart import ROOT, needs_kubernetes, rendered
from tests.support.postgres import client_program

# It runs what `kubectl exec` is given, here and into a pipe, and notes any other command.
_WITHOUT_A_CLUSTER = """
kubectl() {
  if [ "$3" != exec ]; then echo "kubectl $3" >> noted; return; fi
  while [ "$1" != -- ]; do shift; done
  (set -o pipefail && "${@:2}" | cat)
}
helm() { echo "helm $1" >> noted; }
baton() { echo "baton $1" >> noted; }
"""


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Where a reader stands, who has written the first guide's values.yaml."""
    for name in ("charts", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "values.yaml").write_text(json.dumps(guides.values("deploy")))
    monkeypatch.chdir(tmp_path)


def container(objects, pod):
    return objects.pods[pod]["spec"]["containers"][0]


def image_of(guide, block):
    """The tag that a block builds and pushes."""
    build = guides.arguments("docker build", guide, block)
    [pushed] = guides.arguments("docker push", guide, block)
    assert build[build.index("-t") + 1] == pushed
    return pushed


@needs_kubernetes
def test_the_installation_has_what_the_guides_make_for_it_and_ask_of_it(checkout):
    objects = rendered(*guides.arguments("helm install", "deploy", 0))

    assert container(objects, "gateway")["image"] == image_of("deploy", 0)
    secret, literal = guides.arguments("kubectl -n baton create secret generic", "deploy", 0)
    assert container(objects, "inference")["envFrom"] == [{"secretRef": {"name": secret}}]
    key = Settings(**objects.config).models["default"].api_key_env
    assert literal.startswith(f"--from-literal={key}=")

    service, port, _ = guides.arguments("kubectl -n baton port-forward", "deploy", 1)
    ports = objects.of("Service")[service.removeprefix("service/baton-")]["spec"]["ports"]
    assert {each["name"]: each["port"] for each in ports}["grpc"] == int(port)
    [(secret, key)] = re.findall(r"secret baton-(\w+) .*\.data\.(.+)}", guides.script("deploy", 1))
    assert key in objects.of("Secret")[secret]["data"]

    backing_up = guides.script("backup", 0) + guides.script("backup", 1)
    assert set(re.findall(r"baton-(\w+)-0", backing_up)) == {"postgres"}
    assert "postgres" in objects.of("StatefulSet")
    [(label, value)] = re.findall(r"delete deployments -l (\S+)=(\S+)", backing_up)
    workloads = objects.of("Deployment").values()
    assert {each["metadata"]["labels"][label] for each in workloads} == {value}


@needs_kubernetes
def test_each_version_of_own_code_replaces_only_the_executors_and_a_pool_can_be_added(checkout):
    upgrades = [guides.arguments("helm upgrade", "own-code", block) for block in (0, 1)]
    first, second = (rendered(*arguments) for arguments in upgrades)

    for block, objects in enumerate((first, second)):
        assert container(objects, "executor")["image"] == image_of("own-code", block)
        assert f"BATON={image_of('deploy', 0)}" in guides.script("own-code", block)
    assert [name for name, pod in first.pods.items() if pod != second.pods[name]] == ["executor"]
    settings = Settings(**second.config)
    assert (list(settings.models), list(settings.tools.python)) == (["default"], ["returns"])

    pooled = rendered(*upgrades[1], values=guides.values("own-code"))
    assert container(pooled, "executor-payments")["image"] == image_of("own-code", 1)


@pytest.mark.skipif(not client_program("pg_dump"), reason="needs pg_dump")
def test_a_backup_is_restored_and_neither_a_failed_dump_nor_a_bad_one_loses_anything(
    postgres_server_url, tmp_path
):
    server, dump = urlsplit(postgres_server_url), tmp_path / "baton.dump"
    environment = {
        "PATH": os.pathsep.join([str(client_program("psql").parent), os.environ["PATH"]]),
        "PGHOST": server.hostname,
        "PGPORT": str(server.port),
        "PGPASSWORD": server.password,
    }

    def paste(script):
        """As into a terminal, which goes on to the next command after a failure."""
        command = ["bash", "-c", _WITHOUT_A_CLUSTER + script]
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return run.stdout if run.returncode == 0 else None

    def sql(statement):
        return paste(f"psql -U baton -At -c '{statement}' baton")

    back_up, restore = (guides.script("backup", block) for block in (0, 1))
    paste("createdb -U baton baton")
    sql("CREATE TABLE kept AS SELECT 1")
    paste(back_up)
    whole = dump.read_bytes()
    assert dump.stat().st_mode & 0o077 == 0
    sql("INSERT INTO kept VALUES (2)")

    dump.write_bytes(whole[:-20])
    assert paste(restore) is None
    assert sql("TABLE kept") == "1\n2\n"
    assert not (tmp_path / "noted").exists()

    dump.write_bytes(whole)
    paste(restore)
    assert sql("TABLE kept") == "1\n"
    assert (tmp_path / "noted").read_text() == "kubectl delete\nhelm upgrade\nbaton status\n"

    paste("dropdb -U baton baton")
    assert paste(back_up) is None
    assert dump.read_bytes() == whole


def test_the_secrets_for_compose_are_those_that_it_needs_and_are_made_once(tmp_path):
    (tmp_path / "infra").mkdir()
    secrets, made = tmp_path / "infra/.env", []
    script = "docker() { :; }\n" + guides.script("deploy", 2)
    for _ in range(2):
        subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)
        made.append(secrets.read_text())

    needed = re.findall(r"\$\{(\w+):\?}", (ROOT / "infra/compose.yaml").read_text())
    assert set(re.findall(r"(?m)^(\w+)=\w{40}$", made[0])) == set(needed)
    assert made[1] == made[0]
    assert secrets.stat().st_mode & 0o077 == 0
