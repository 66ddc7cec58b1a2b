from argparse import Namespace

from baton.stack.services import SERVICES
from bench import soak
from bench.report import capacity
from bench.report.__main__ import filled
from bench.targets.costs import COSTS


def test_a_place_with_no_result_loses_its_old_figures():
    page = "<!-- bench:a -->\nold\n<!-- /bench -->\ntext\n<!-- bench:b -->\nold\n<!-- /bench -->"
    assert filled(page, {"a": "new"}) == page.replace("old", "new", 1).replace(
        "old", "Not measured."
    )


def test_replicas_follow_from_the_median_cost_of_a_call():
    rounds = {name: [1.0] for name in COSTS} | {"executor": [2.0, 3.0, 90.0]}
    fleet = Namespace(gpus=1000, calls_per_gpu_s=10, call_s=1, load=0.5)
    needs = capacity.tables(rounds, fleet)["capacity"]
    assert "| executor | 60 replicas" in needs
    assert "| NATS | 20 partitions; 60 cores" in needs


def test_growth_during_an_outage_counts_even_if_it_is_given_back():
    level = dict.fromkeys(SERVICES, 100)
    readings = {phase: [level] for phase in (soak.REHEARSAL, *soak.PHASES)}
    readings["Database down"] = [level | {"recorder": 150}, level]
    assert soak.most_growth(readings) == (50, "recorder")
