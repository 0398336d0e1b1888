import pytest

from data.errors import InputError
from search.cluster.resources import Resources, share_out


@pytest.mark.parametrize(
    ("machine", "asked", "expected"),
    [
        ({"cores": 8, "cards": 0, "trials": 40}, {}, Resources(1, 0, 8)),
        ({"cores": 8, "cards": 0, "trials": 2}, {}, Resources(4, 0, 2)),
        ({"cores": 8, "cards": 0, "trials": 40}, {"cpus": 3}, Resources(3, 0, 2)),
        ({"cores": 16, "cards": 2, "trials": 40}, {}, Resources(8, 1, 2)),
        ({"cores": 16, "cards": 2, "trials": 40}, {"gpus": 0.25}, Resources(2, 0.25, 8)),
        ({"cores": 16, "cards": 2, "trials": 40}, {"gpus": 0.4}, Resources(4, 0.4, 4)),
        ({"cores": 4, "cards": 2, "trials": 40}, {"gpus": 0}, Resources(1, 0, 4)),
    ],
)
def test_cores_and_cards_are_shared_out(machine, asked, expected):
    assert share_out(**machine, **asked) == expected


@pytest.mark.parametrize("asked", [{"cpus": 3}, {"gpus": 0.5}])
def test_a_request_that_the_machine_cannot_meet_is_refused(asked):
    with pytest.raises(InputError, match="-per-trial"):
        share_out(cores=2, cards=0, trials=4, **asked)
