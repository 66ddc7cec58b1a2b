from argparse import Namespace
from xml.etree import ElementTree

import pytest

from bench.peers import __main__ as peers
from bench.peers import standings
from bench.peers.contestants import CONTESTANTS
from bench.peers.workloads import WORKLOADS
from bench.report.chart import chart
from bench.rig import results

EVERYONE = [contestant.key for contestant in CONTESTANTS]


@pytest.fixture
def race(monkeypatch, tmp_path):
    """Races with made-up heats, whose every figure is 10 unless it is given by key."""
    monkeypatch.setattr(peers, "versions", lambda: "")
    monkeypatch.setattr(peers.tempfile, "tempdir", str(tmp_path))

    async def run(figures, **flags):
        async def heat(contestant, options):
            one = dict.fromkeys(standings.COLUMNS, figures.get(contestant.key, 10))
            return dict.fromkeys(options.workloads, one | {"cpu_ms_by_part": {"executor": 1}})

        monkeypatch.setattr(peers, "heat", heat)
        defaults = {"only": EVERYONE, "workloads": WORKLOADS, "rounds": 2, "out": results.RESULTS}
        options = Namespace(**defaults | flags)
        return await peers.race(options), options.out

    return run


async def test_each_target_sets_its_sort_of_tool_against_the_best_of_its_rivals(race):
    figures = {"baton": 100, "baton-repeatable": 2, "restate": 40, "dbos": 4, "temporal": 25}
    result, _ = await race(figures | {"loop": 20})
    found = [(each["what"], each["measured"], each["met"]) for each in result.verdicts]
    assert found[::2] == [
        ("Chain, tools safe to repeat: throughput over that of Restate", 0.05, False),
        ("Chain, default tools: throughput over that of Temporal, the best of 4", 4, True),
        ("Chain, default tools: CPU over that of the bare loop", 5, False),
        ("Chain, tools safe to repeat: CPU over that of the bare loop", 0.1, True),
        ("Chain, default tools: latency over that of DBOS, the best of 5", 25, False),
        ("Chain, tools safe to repeat: latency over that of DBOS, the best of 5", 0.5, True),
    ]
    assert all(what.startswith("Diamond") for what, *_ in found[1::2])
    assert "| Baton | 100 | 100 | 100 |" in result.tables["headline"]
    labels = [each.text for each in ElementTree.fromstring(chart(result.figures))]
    assert (labels.count("Restate"), labels.count("40")) == (1, len(WORKLOADS))


async def test_a_target_has_no_verdict_while_a_rival_is_missing(race):
    result, _ = await race({}, only=["baton", "dbos", "langgraph", "celery", "loop-synced"])
    assert result.verdicts == []


@pytest.mark.parametrize("flags", [{}, {"only": EVERYONE[1:]}, {"workloads": ["chain"]}])
async def test_only_a_whole_race_replaces_the_published_one(race, flags):
    _, folder = await race({}, **flags)
    assert (folder == results.RESULTS) == (not flags)
