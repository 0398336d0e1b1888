"""Under `finalists: auto` and a time budget: which trial, if any, is worth another seed?

Another seed pays if it may change the choice between two close rivals. Its worth is the knowledge
gradient (Frazier, Powell and Dayanik, 2008): the gain that the better-informed choice is expected
to bring. With n seeds so far, and a gap d to the closest rival, that is

    s (z Phi(z) + phi(z))    where    s = sd / sqrt(n (n + 1))    and    z = -d / s

and sd is the standard deviation between seeds. A search's regret falls about as 1 / T over T
trainings' time, so one more training spent on it gains in proportion to 1 / T ** 2.
"""

import math
from statistics import NormalDist

from search.record.ranking import Candidate, with_all_seeds
from search.record.state import RunState

# Until retrainings measure it, the sd between seeds is taken to be this share of the score.
_USUAL_SD = 0.015
# A search's regret after T trainings' time is about this many of those sds, over T.
_REGRET_IN_SDS = 30
# A rival is clearly behind beyond this many standard errors.
_CLEAR_GAP = 2


def worth_retraining(run_state: RunState, top: int, searched: float) -> list[Candidate]:
    """Those of the `top` trials whose next seed gains more than searching would, the most first.

    `searched` is the run's time in trainings. It is infinite once the search has nothing left.
    """
    candidates = with_all_seeds(run_state, top)
    if not (candidates and searched):
        return []
    leader, *rivals = candidates
    usual = _USUAL_SD * abs(leader.signed_score) or math.ulp(1)
    sd = _sd_between_seeds(candidates, usual)
    gaps = [(leader.signed_score - rival.signed_score, rival) for rival in rivals]
    gaps = [(gap, rival) for gap, rival in gaps if gap < _CLEAR_GAP * _error(sd, leader, rival)]
    gaps.insert(0, (gaps[0][0] if gaps else math.inf, leader))
    gains = [(_knowledge_gradient(gap, sd, len(each.records)), each) for gap, each in gaps]
    from_searching = _REGRET_IN_SDS * usual / searched**2
    ranked = sorted(gains, key=lambda pair: -pair[0])
    return [candidate for gain, candidate in ranked if gain >= from_searching]


def _sd_between_seeds(candidates: list[Candidate], usual: float) -> float:
    """The pooled sd, in which `usual` counts as one more degree of freedom."""
    squares = sum((s - each.signed_score) ** 2 for each in candidates for s in each.signed_scores)
    freedom = sum(len(each.records) - 1 for each in candidates)
    return math.sqrt((usual**2 + squares) / (1 + freedom))


def _error(sd: float, *candidates: Candidate) -> float:
    """The standard error of the gap between two candidates' means."""
    return sd * math.sqrt(sum(1 / len(each.records) for each in candidates))


def _knowledge_gradient(gap: float, sd: float, seeds: int) -> float:
    if gap == math.inf:
        return 0
    shift, normal = sd / math.sqrt(seeds * (seeds + 1)), NormalDist()
    return max(0, shift * normal.pdf(gap / shift) - gap * normal.cdf(-gap / shift))
