"""The questions that can be put to one run, or to many at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from desim.errors import SettingError
from desim.views.folder.run_folder import RunFolder
from desim.views.folder.run_set import Member
from desim.views.tables import cost, curve, learning, mixing, timing, traffic, waits
from desim.views.tables.cost import Price

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Analysis(ABC):
    """What Run and Comparison share. A Comparison's tables also say which run each row is from."""

    @property
    @abstractmethod
    def _members(self) -> list[Member]: ...

    @abstractmethod
    def _table(self, build: Callable[[RunFolder], pd.DataFrame]) -> pd.DataFrame: ...

    def curve(self) -> pd.DataFrame:
        """A row per algorithm and time: the server's model, or else the mean over the clients that are up."""
        return self._table(curve.curve)

    def progress(self) -> pd.DataFrame:
        """A row per algorithm and measured round: the server's or the clients' mean, ε and the bytes so far."""
        return self._table(learning.progress)

    def regret(self) -> pd.DataFrame:
        """A row per client and round: regret so far, what that round added, and the average per round."""
        return self._table(learning.regret)

    def to_target(self, *, accuracy: float | None = None, loss: float | None = None) -> pd.DataFrame:
        """The round, time, bytes and gradients at which the curve first met a target; null if it never did."""
        return self._table(lambda run: curve.to_target(run, accuracy, loss))

    def privacy(self) -> pd.DataFrame:
        """A row per algorithm and measured round: the largest ε so far, what it refers to, accuracy and loss."""
        return self._table(learning.privacy)

    def traffic(self, by: str = "algorithm", *, bin_s: float | None = None) -> pd.DataFrame:
        """Messages and bytes by "algorithm", "link", "client", "kind", "round" or "time" (in bins of ``bin_s``)."""
        if bin_s is not None and by != "time":
            raise SettingError(f'bin_s applies to traffic("time"), not to traffic({by!r})')
        return self._table(lambda run: traffic.traffic(run, by, bin_s))

    def staleness(self) -> pd.DataFrame:
        """How many messages were reused, and how many arrived late, at each age in rounds."""
        return self._table(traffic.staleness)

    def time_use(self) -> pd.DataFrame:
        """A row per algorithm and client: the simulated seconds that it spent computing, waiting and down."""
        return self._table(timing.time_use)

    def waits(self, by: str = "link") -> pd.DataFrame:
        """The waiting that each link, or each "client" as a sender, was the first cause of. The worst comes first."""
        return self._table(lambda run: waits.waits(run, by))

    def cost(
        self,
        *,
        per_gb: Price = 0.0,
        per_hour: Price = 0.0,
        per_joule: Price = 0.0,
        compute_w: Price = 0.0,
        idle_w: Price = 0.0,
        joules_per_gb: Price = 0.0,
        by: str = "algorithm",
    ) -> pd.DataFrame:
        """Money and energy by "algorithm" or "client", the server included, at your own prices.

        A sender pays ``per_gb`` and spends ``joules_per_gb``. While a node is up it pays ``per_hour``, and draws
        ``compute_w`` when it computes and ``idle_w`` otherwise. Each is a number, or a dict by site with "*" for all
        others. The two that go by the GB also take (src, dst) pairs.
        """
        prices = {"per_gb": per_gb, "per_hour": per_hour, "per_joule": per_joule}
        prices |= {"compute_w": compute_w, "idle_w": idle_w, "joules_per_gb": joules_per_gb}
        return self._table(lambda run: cost.cost(run, by, prices))

    def split(self) -> pd.DataFrame:
        """A row per client and class: its records, and their share of that client's data."""
        return self._table(learning.split)

    def mixing(self, *, clients: Iterable[int] | None = None, by: str | None = None) -> pd.DataFrame:
        """The weight that ``dst`` gave ``src``, averaged over rounds: nominal, and achieved (fresh plus reused).

        For push-sum it is the share of ``src`` that reached ``dst``. ``by`` picks "weights" or "shares".
        ``clients`` keeps only those receivers, which bounds the work on a large network.
        """
        receivers = list(clients) if isinstance(clients, Iterable) else clients
        return self._table(lambda run: mixing.mixing(run, receivers, by))

    def plot(
        self,
        name: str = "loss",
        *,
        x: str | None = None,
        only: str | Iterable[str] | None = None,
        ax: Axes | None = None,
        width_in: float | None = None,
    ) -> Figure:
        """Draw a figure; docs/analysis.md lists them.

        ``x`` is "round", "time", "bytes", "gradients" or, for several runs, a knob. ``only`` keeps the algorithms
        with those labels. ``ax`` draws a one-panel figure on axes of your own. ``width_in`` makes it that wide, with
        8-point text, for print.
        """
        from desim.views.plots.catalogue import plot

        return plot(self._members, name, x=x, only=only, ax=ax, width_in=width_in)

    @abstractmethod
    def report(self, path: str | Path | None = None) -> Path: ...
