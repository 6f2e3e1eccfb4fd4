"""Polls of a search's chunks: against the definition, and at several k at once."""

from fractions import Fraction

import naive_vote as naive
import numpy as np
import pytest
import torch

from torchknn._core.metric import Metric
from torchknn._core.tally import LIMB_BITS, limbs
from torchknn._core.weighting import Weighting
from torchknn._models.sweep import Sweep
from torchknn._models.voters import Voters, balanced
from torchknn._search.options import SearchOptions
from torchknn._search.searcher import Searcher

ROWS, QUERIES = naive.grid(200), naive.grid(30, side=8, seed=1) / 2
METRIC = Metric.named("minkowski", 2)
KS = [1, 2, 5, 9, 14]
WEIGHTINGS = [Weighting(weights) for weights in (*naive.WEIGHINGS, lambda d: 1 + d.amax(1, True) - d)]


def poll_of(voters, k):
    searcher = Searcher(torch.from_numpy(ROWS), METRIC)
    ((_, poll),) = voters.polls(
        searcher.search(torch.from_numpy(QUERIES), voters.request(k), SearchOptions("direct"))
    )
    return poll


def test_limbs_hold_every_bit():
    values = [0.0, 1.0, -0.1, 2.0**32, 1e300, -5e-324, 2.0**53 - 1, 1 / 3]
    amounts, places = (part.tolist() for part in limbs(torch.tensor(values, dtype=torch.float64)))
    for value, *parts in zip(values, amounts, places, strict=True):
        assert sum(a * Fraction(2) ** (LIMB_BITS * p) for a, p in zip(*parts, strict=True)) == value


@pytest.mark.parametrize("share", [True, False], ids=["share", "first"])
@pytest.mark.parametrize("max_distance", [np.inf, 0.75])
@pytest.mark.parametrize(("classes", "weighted"), [(3, False), (20, False), (150, False), (3, True)])
def test_a_sweep_has_the_bits_of_a_search_for_each_k(classes, weighted, max_distance, share):
    random = np.random.default_rng(0)
    codes, weights = (
        torch.from_numpy(random.integers(classes, size=200)),
        torch.from_numpy(random.random(200)),
    )
    options = {"share": share, "weights": weights if weighted else None, "max_distance": max_distance}
    voters = Voters(codes, classes, METRIC, **options)
    sweep, polls = Sweep(voters, poll_of(voters, 14), KS), [poll_of(voters, k) for k in KS]
    for weighting in WEIGHTINGS[: 4 if max_distance == np.inf else 3]:
        for by_class in (None, balanced(codes.bincount(minlength=classes))):
            counts = [poll.count(weighting, classes, by_class) for poll in polls]
            shares = torch.stack([count.probabilities(torch.float64) for count in counts], 1)
            assert torch.equal(
                torch.stack([*sweep.probabilities(weighting, by_class, torch.float64)], 1), shares
            )
            for tie_break in ("smallest", "nearest"):
                winners = torch.stack([count.winners(tie_break) for count in counts], 1)
                assert torch.equal(sweep.winners(weighting, by_class, tie_break), winners)
    voters = Voters(weights - 0.5, None, METRIC, **options)
    sweep = Sweep(voters, poll_of(voters, 14), KS)
    for weighting in WEIGHTINGS[:3]:
        means = torch.stack([poll_of(voters, k).mean(weighting, torch.float64) for k in KS], 1)
        np.testing.assert_array_equal(sweep.means(weighting, torch.float64), means)


@pytest.mark.parametrize("classes", [3, 20, 150])
@pytest.mark.parametrize("weights", naive.WEIGHINGS)
def test_a_poll_is_the_vote_as_defined(weights, classes):
    random = np.random.default_rng(0)
    codes, priors = random.integers(classes, size=200), random.random(200)
    for given in (None, torch.from_numpy(priors)):
        expected = naive.shares(QUERIES, ROWS, 7, weights, given)
        poll = poll_of(Voters(torch.from_numpy(codes), classes, METRIC, share=True, weights=given), 7)
        count = poll.count(Weighting(weights), classes)
        table = expected @ np.eye(classes)[codes]
        np.testing.assert_allclose(count.probabilities(torch.float64), table, rtol=1e-13)
        best = np.take_along_axis(table, count.leaders(2).numpy(), 1)
        np.testing.assert_allclose(best[:, 0], table.max(1), rtol=1e-13)
        poll = poll_of(Voters(torch.from_numpy(priors), None, METRIC, share=True, weights=given), 7)
        np.testing.assert_allclose(
            poll.mean(Weighting(weights), torch.float64), expected @ priors, rtol=1e-13
        )
