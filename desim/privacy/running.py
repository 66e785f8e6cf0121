"""A client's ε so far, asked for round after round, at a cost that does not grow with the rounds behind it."""

import math
from collections import Counter
from functools import lru_cache, partial

from desim.privacy import accounting, distributions
from desim.privacy.distributions import Distribution
from desim.privacy.release import Release, Spending

_KNOT_BITS = 6  # Counts with at most this many significant bits are composed. They lie at most 3% apart.


class Account:
    """The releases up to some moment: those of `earlier`, and then `count` of one kind. It never changes."""

    __slots__ = ("claimed", "composed", "count", "earlier", "epsilon", "interval", "precision", "pure_sum", "release")

    def __init__(self, earlier: "Account | None", release: Release, count: int, adjacency: str) -> None:
        self.earlier, self.release, self.count = earlier, release, count
        noise = release.noise(adjacency)
        # Each of these two sums is infinite once there is a release that it does not cover.
        self.precision: float = count / noise**2 if release.is_plain_gaussian else math.inf
        self.pure_sum: float = math.inf
        if release.mechanism == "laplace":
            self.pure_sum = accounting.basic(((release, count),), 0, adjacency)
        self.interval: float = distributions.grid_interval(release, adjacency)
        self.claimed: bool = release.is_claim
        if earlier is not None:
            self.claimed |= earlier.claimed
            self.precision += earlier.precision
            self.pure_sum += earlier.pure_sum
            self.interval = max(self.interval, earlier.interval)
        self.epsilon: float | None = None
        self.composed: tuple[float, Distribution] | None = None  # With the interval of its grid.

    def spending(self) -> Spending:
        counts: Counter[Release] = Counter()
        account: Account | None = self
        while account is not None:
            counts[account.release] += account.count
            account = account.earlier
        return tuple(reversed(counts.items()))


class Accountant:
    """Clients whose releases are alike share their accounts, and so the work."""

    def __init__(self, delta: float, adjacency: str, rounds: int) -> None:
        self._delta, self._adjacency, self._rounds = delta, adjacency, rounds
        self._account = lru_cache(maxsize=2**14)(partial(Account, adjacency=adjacency))

    def after(self, account: Account | None, release: Release, count: int) -> Account:
        if account is not None and account.release == release:
            return self._account(account.earlier, release, account.count + count)
        return self._account(account, release, count)

    def epsilon(self, account: Account) -> float:
        if account.epsilon is None:
            account.epsilon = min(self._epsilon(account), account.pure_sum)
        return account.epsilon

    def _epsilon(self, account: Account) -> float:
        if math.isfinite(account.precision):
            return accounting.gaussian_epsilon(account.precision**-0.5, self._delta)
        gap = 1 << max(0, account.count.bit_length() - _KNOT_BITS)
        beyond = account.count % gap
        if beyond and account.count % self._rounds:  # A whole run's count is composed too, to match the summary.
            # ε grows as a√n + bn, whose square is convex, so a chord of the square lies just above it.
            knots = (self._account(account.earlier, account.release, account.count - beyond + n) for n in (0, gap))
            below, above = (self.epsilon(knot) ** 2 for knot in knots)
            return math.sqrt(below + (above - below) * beyond / gap)
        if account.earlier is not None and math.isfinite(account.interval):
            earlier = self._composed(account.earlier, account.interval)
            whole = self._extended(earlier, account, account.interval)
            if math.isfinite(epsilon := distributions.epsilon_of(whole, self._delta)):
                return epsilon
        return accounting.pld(account.spending(), self._delta, self._adjacency)

    def _composed(self, account: Account, interval: float) -> Distribution:
        """The distribution moves on from the last account that needed it, so that only one is in memory."""
        pending, distribution = [], None
        start: Account | None = account
        while start is not None:
            held, start.composed = start.composed, None
            if held is not None and held[0] == interval:
                distribution = held[1]
                break
            pending.append(start)
            start = start.earlier
        for step in reversed(pending):
            distribution = self._extended(distribution, step, interval)
        account.composed = interval, distribution
        return distribution

    def _extended(self, earlier: Distribution | None, account: Account, interval: float) -> Distribution:
        return distributions.followed_by(earlier, account.release, account.count, self._adjacency, interval)
