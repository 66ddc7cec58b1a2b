import re
import subprocess
from pathlib import Path

import yaml

from tests.monitoring.prometheus import MANUAL, PROMTOOL, alert_rules, needs_prometheus

CASES = Path(__file__).with_name("alert_cases.yaml")


@needs_prometheus
def test_alerts_fire_when_they_should():
    run = subprocess.run([PROMTOOL, "test", "rules", CASES], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_every_alert_is_tested_both_ways_and_has_a_runbook_entry():
    names = {rule["alert"] for rule in alert_rules()}
    tests = yaml.safe_load(CASES.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == names
    assert {case["alertname"] for case in cases if "exp_alerts" not in case} == names
    assert set(re.findall(r"^### (Baton\w+)$", MANUAL.read_text(), re.MULTILINE)) == names
