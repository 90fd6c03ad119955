import numpy as np
import pytest

from conceptgauge.protocol.chance.samples import partners, shuffles, shuffles_within
from conceptgauge.utilities.tensors import CPU

UNEQUAL = np.random.default_rng(0).permutation(np.repeat(np.arange(24), [1, 2, 9] * 8))


def shuffled(count, draws=20, **kept):
    return shuffles([np.random.default_rng(0)] * draws, count, CPU, **kept).numpy()


def test_samples_that_are_alone_in_their_groups_are_plainly_permuted():
    plain = np.random.default_rng(0).permuted(np.tile(np.arange(9), (20, 1)), axis=1)
    assert np.array_equal(shuffled(9), plain)
    assert np.array_equal(shuffled(9, groups=np.arange(9)[::-1]), plain)
    assert np.array_equal(shuffles_within(np.random.default_rng(0), np.zeros(9), 20, CPU), plain)


def test_equal_groups_change_places_and_their_members_do_too():
    groups = np.tile(np.arange(6), 4)
    donors = shuffled(24, groups=groups)
    assert (np.sort(donors) == np.arange(24)).all()
    assert (groups[donors].reshape(20, 4, 6) == groups[donors[:, None, :6]]).all()
    assert set(donors[:, 0] // 6) == {0, 1, 2, 3}


def test_a_group_of_any_size_takes_from_one_group_and_the_shares_stay():
    donors = shuffled(len(UNEQUAL), 500, groups=UNEQUAL)
    for group in range(24):
        assert not np.ptp(UNEQUAL[donors[:, group == UNEQUAL]], axis=1).any()
    is_in_a_large_group = UNEQUAL % 3 == 2
    assert is_in_a_large_group[donors].mean() == pytest.approx(is_in_a_large_group.mean(), abs=0.02)


@pytest.mark.parametrize("groups", [None, UNEQUAL])
def test_gaps_and_strata_stay_where_they_are(groups):
    strata = np.resize([0, 1, np.nan], len(UNEQUAL))
    known = ~np.isnan(strata)
    donors = shuffled(len(strata), groups=groups, known=known)
    assert (donors[:, ~known] == np.flatnonzero(~known)).all()
    assert known[donors[:, known]].all()
    donors = shuffles_within(np.random.default_rng(0), strata, 20, CPU, groups=groups).numpy()
    assert np.array_equal(strata[donors], np.tile(strata, (20, 1)), equal_nan=True)


@pytest.mark.parametrize("groups", [np.arange(7), UNEQUAL])
def test_partners_come_from_other_groups(groups):
    found = partners(np.random.default_rng(0), len(groups), groups=groups)
    assert sorted(found) == list(range(len(groups)))
    assert (groups[found] != groups).all()
