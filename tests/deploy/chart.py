"""Helm, and what it makes of the chart."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "charts/baton"
PROGRAMS = ROOT / ".tools/kubernetes"
SERVICES = ("gateway", "planner", "executor", "verifier", "memory", "inference", "recorder")

needs_kubernetes = pytest.mark.skipif(
    not (PROGRAMS / "helm").exists(), reason="`make kubernetes` installs Helm and a control plane"
)


class HelmError(Exception):
    """What Helm wrote to standard error."""


def helm(*arguments, values=None):
    """Run Helm. `values` override those of any file among the arguments."""
    piped = () if values is None else ("--values", "-")
    run = subprocess.run(
        [PROGRAMS / "helm", *arguments, *piped],
        input=json.dumps(values),
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise HelmError(run.stderr)
    return run


def render(values=None, preset=None, chart=CHART):
    """The objects of a release named baton. `preset` is laptop or gpu."""
    files = ("--values", CHART / f"values-{preset}.yaml") if preset else ()
    return rendered("baton", chart, *files, values=values)


def rendered(*arguments, values=None):
    """The objects that `helm install` would make with those arguments."""
    text = helm("template", *arguments, values=values).stdout
    return Objects(each for each in yaml.load_all(text, yaml.CSafeLoader) if each)


class Objects(list):
    def of(self, *kinds):
        """The objects of those kinds, by name, less the release's prefix."""
        chosen = (each for each in self if each["kind"] in kinds)
        return {each["metadata"]["name"].removeprefix("baton-"): each for each in chosen}

    @property
    def pods(self):
        """The metadata and spec of each kind of pod."""
        workloads = self.of("Deployment", "StatefulSet")
        return {name: each["spec"]["template"] for name, each in workloads.items()} | self.of("Pod")

    @property
    def config(self):
        return yaml.safe_load(self.of("ConfigMap")["config"]["data"]["baton.yaml"])


def selects(selector, labels):
    """Whether a label selector matches."""
    rules = selector.get("matchExpressions", ())
    assert all(rule["operator"] == "In" for rule in rules)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(rule["key"]) in rule["values"] for rule in rules
    )
