import pytest

from search.console.scores import score_table, score_text
from search.record.intervals import Difference, Figure
from search.report.tables import interval, mean_and_sd, signed


@pytest.mark.parametrize(
    ("score", "text"),
    [
        (0.58312, "0.583"),
        (-91.5, "-91.500"),
        (0.012, "0.012"),
        (0.0021349, "0.00213"),
        (0.0002, "0.000200"),
        (-0.0002, "-0.000200"),
        (2e-9, "2.00e-09"),
        (-0.0, "0.000"),
        (2.5e-16, "0.000"),
        (float("inf"), "inf"),
        (float("nan"), "nan"),
    ],
)
def test_only_zero_prints_as_zero(score, text):
    assert score_text(score) == text


def test_a_paper_gets_the_same_digits_times_100():
    assert [score_text(n, percent=True) for n in (0.58312, 0.0002)] == ["58.3", "0.0200"]


def test_numbers_that_are_read_together_share_their_places_unless_one_would_vanish():
    small = Figure(mean=0.000213, sd=0.000012, low=0, high=0.00031)
    assert (mean_and_sd(small), interval(small)) == ("0.000213 (0.000012)", "0.000000 to 0.000310")
    assert mean_and_sd(Figure(mean=0.583, sd=0.0043, low=0.5, high=0.6)) == "0.583 (0.004)"
    assert signed(Difference(mean=0.012, low=0.0002, high=0.024)) == "+0.012 (+0.0002 to +0.024)"
    assert signed(Difference(mean=-1e-17, low=-0.02, high=0.02)) == "+0.000 (-0.020 to +0.020)"


def test_a_table_is_aligned_at_the_decimal_point():
    scores = {"cider": 10.5, "bleu4": 0.0002, "bleu3": 3e-9}
    _, *lines = score_table({"val": scores, "test": scores}).splitlines()
    assert [line.split()[1] for line in lines] == ["10.5000", "0.000200", "3.00e-09"]
    assert len({(line.index("."), line.rindex(".")) for line in lines}) == 1
