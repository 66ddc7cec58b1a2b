"""Saying what a whole file would take."""

from baton.cli.display.bill import Sample, Survey, bill, busy_time
from baton.core import limits

TOKENS = [80, 120] * 10
FREE = [0] * 20


def test_a_bill_scales_the_sample_and_gives_a_range():
    sample = Sample(TOKENS, [tokens / 1e4 for tokens in TOKENS], seconds=0.9)

    heading, tokens, cost, time, _ = bill(sample, Survey(10_000))

    assert heading == "Going by these 20, all 10,000 rows would take:"
    assert tokens == "  tokens: about 1,000,000 (860,000 to 1,100,000)"
    assert cost == "  cost: about 100 (86 to 110)"
    assert time.startswith("  time: about 2.5 h")
    assert bill(sample, Survey(20)) == []
    assert bill(Sample([80], [0], 1), Survey(3))[0] == "Going by this one, all 3 rows would take:"


def test_it_says_what_it_cannot_know():
    longer = Survey.of(iter([10] * 20 + [40] * 980), 20)
    lines = bill(Sample(TOKENS, FREE, 1, failed=2), longer)
    few = bill(Sample(TOKENS[:3], FREE[:3], 1), Survey(300))

    assert lines[1] == "  tokens: about 100,000 (87,000 to 440,000)"
    assert not any(character.isdigit() for character in lines[2])
    assert "3.9 times the length" in lines[4]
    assert "2 failed" in lines[5]
    assert few[1] == "  tokens: about 28,000"
    assert "say little" in few[4]
    assert "reused every call" in bill(Sample(FREE, FREE, 1, paid_share=0), longer)[0]


def test_a_file_that_takes_too_long_to_count_is_not_called_whole(monkeypatch):
    monkeypatch.setattr(limits, "ROW_COUNTING_S", -1)

    assert Survey.of(iter([10] * 30), 20) == Survey(20, is_whole=False)


def test_time_counts_once_while_rows_overlap_and_not_between_commands():
    assert busy_time([(100, 101), (0, 4), (1, 2), (3, 6)]) == 7
