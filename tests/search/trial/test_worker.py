import pytest

from search.trial.pace import is_time_to_save


@pytest.mark.parametrize(("saving", "epochs"), [(0.1, 1), (0.3, 3), (60, 5)])
def test_saving_waits_a_few_epochs_when_it_is_slow(saving, epochs):
    assert [is_time_to_save([1] * n, saving) for n in range(1, 6)].index(True) + 1 == epochs
