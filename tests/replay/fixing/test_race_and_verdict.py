"""The statistics alone, seeded. `benchmarks/fixing.py` has the same scenarios through the real engine."""

import math
import random

import pytest

from runback.replay.experiments.stats import Pair, Tally
from runback.replay.fixing import net_effect
from runback.replay.fixing.race import Race
from runback.replay.fixing.verdict import judge


class Coins:
    is_noisy = True

    def __init__(self, rates, trials, seed=0):
        self.rates, self.trials, self.chance, self.results = rates, trials, random.Random(seed), {}

    def play(self, entrants, heats):
        for place in ((entrant, heat) for entrant in entrants for heat in heats):
            self.results.setdefault(place, self.chance.random() < self.rates[place[0]])
        return True

    def points(self, entrant, heat):
        return self.results[entrant, heat]

    def trials_left(self):
        return self.trials - len(self.results)


def winner(track):
    return Race(track, range(len(track.rates)), 1).run(range(60))


def test_a_race_finds_the_best_of_eight_in_fewer_trials_than_all_the_heats_take():
    tracks = [Coins([0.3] * 7 + [0.6], 480, seed) for seed in range(100)]

    assert sum(winner(track) == 7 for track in tracks) >= 95
    assert sum(len(track.results) for track in tracks) < 100 * 300


@pytest.mark.parametrize("trials", [0, 7, 8, 30, 100])
def test_a_race_keeps_within_its_trials(trials):
    track = Coins([0.5] * 8, trials)

    winner(track)

    assert len(track.results) <= trials


def pairs(chance, rates, first=0, trials=5):
    def tally(rate):
        passed = sum(chance.random() < rate for _ in range(trials))
        return Tally(passed, trials - passed)

    return [Pair(tally(before), tally(after), first + number) for number, (before, after) in enumerate(rates)]


def times_fixed(failures, passing, share, trials=5):
    """Each is a function that draws one run's rates before and after the edit."""
    fixed = 0
    for seed in range(300):
        chance = random.Random(seed)
        some = pairs(chance, [failures(chance) for _ in range(20)], trials=trials)
        others = pairs(chance, [passing(chance) for _ in range(10)], 20, trials)
        fixed += judge(some, others, share, 0.05, None, held_out=True).verdict == "fixed"
    return fixed / 3


def test_an_edit_that_only_changes_which_runs_pass_is_rarely_called_a_fix():
    assert times_fixed(lambda c: (0, c.random() < 1 / 3), lambda c: (1, c.random() < 1 / 3), 2 / 3, trials=1) <= 5


def test_a_rare_break_that_outweighs_rare_failures_is_rarely_called_a_fix():
    assert times_fixed(lambda c: (0, 1), lambda c: (1, c.random() > 0.05 / 0.95), 0.05) <= 5


def test_thirty_points_on_the_failures_are_proved():
    assert times_fixed(lambda c: (0.2, 0.5), lambda c: (0.9, 0.9), 2 / 3) >= 90


def test_unknown_trials_count_against_the_verdict():
    failures = [Pair(Tally(0, 1), Tally(unknown=1) if number else Tally(1), number) for number in range(20)]

    judged = judge(failures, [], 1, 0.05, None, held_out=True)

    assert (judged.verdict, judged.effect) == ("unproven", 1)


def test_turns_of_one_conversation_count_as_one():
    def lowest(conversation_of):
        failures = [Pair(Tally(0, 1), Tally(int(n < 10), int(n >= 10)), conversation_of(n)) for n in range(20)]
        return net_effect.interval([net_effect.Group(failures, 1)], 0.05)[0]

    assert lowest(lambda n: n // 5) < 0 < lowest(lambda n: n)


def test_any_number_of_finalists_keep_a_false_fix_below_five_in_a_hundred():
    assert sum(net_effect.level_after(earlier) / 2 for earlier in range(1000)) < 0.05


def test_with_nothing_held_out_a_gain_on_failures_alone_is_not_enough():
    mended = [Pair(Tally(0, 5), Tally(5), number) for number in range(4)]
    broken = [Pair(Tally(5), Tally(0, 5), 4 + number) for number in range(4)]

    assert judge(mended, broken, 0.5, 0.05, None, held_out=False).verdict == "unproven"
    assert judge(mended, broken, 0.1, 0.05, None, held_out=False).verdict == "harmful"


@pytest.mark.parametrize(("share", "runs"), [(0.02, 200), (0.05, 80), (0.1, 20), (0.25, 6)])
def test_the_exact_chance_of_a_false_fix_where_breaks_just_cancel_the_gain(share, runs):
    passed, failed, rate = Tally(1), Tally(0, 1), share / (1 - share)
    mended = [Pair(failed, passed, -1 - number) for number in range(20)]

    def is_fixed(broken):
        passing = [Pair(passed, failed if number < broken else passed, number) for number in range(runs)]
        return judge(mended, passing, share, 0.05, None, held_out=True).verdict == "fixed"

    chances = (math.comb(runs, k) * rate**k * (1 - rate) ** (runs - k) for k in range(6) if is_fixed(k))
    assert sum(chances) < 0.035


def test_a_margin_does_not_overrule_a_net_loss_and_passing_runs_that_never_pass_prove_nothing():
    mended = [Pair(Tally(0, 1), Tally(1), -1 - number) for number in range(20)]
    some_broken = [Pair(Tally(1), Tally(int(number >= 12), int(number < 12)), number) for number in range(200)]
    never_pass = [Pair(Tally(0, 1), Tally(0, 1), number) for number in range(20)]

    assert judge(mended, some_broken, 0.01, 0.05, 15, held_out=True).verdict == "harmful"
    assert judge(mended, never_pass, 0.5, 0.05, None, held_out=True).verdict == "unproven"
