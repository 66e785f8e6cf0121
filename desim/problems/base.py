"""What the engine asks of a problem."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from desim import checks
from desim.arrays import Array
from desim.constraints.base import Constraint, Unconstrained
from desim.errors import SettingError

if TYPE_CHECKING:
    from desim.problems.device_rows import DeviceRows

Job = TypeVar("Job")
MIXES_RECORDS = (
    "BatchNorm mixes a batch's records and keeps their statistics without noise, which voids per-record clipping. "
    "Use GroupNorm or LayerNorm, or freeze the layer"
)
NO_LABELS = 'the attack "label_flip" needs a data set with classes, under ds.Logistic or ds.Neural. Try "sign_flip"'


class Batch(NamedTuple):
    """Some of one client's records, as they are in one round."""

    client: int
    round: int
    rows: Array  # Positions among the client's own records. Poisson sampling can leave it empty.
    draw: int  # How many batches this client drew before: with the seed and client, it fixes dropout masks.
    statistics: Array | None = None  # The client's running statistics, which a gradient updates in place.


class Comparators(NamedTuple):
    """The global loss of the best models in hindsight, which regret is measured from. Position 0 is round 1."""

    dynamic: Array  # Each round's own minimum.
    static: Array  # Each round's loss at the one model that minimises the sum over all rounds.
    gap: float  # A certified bound on how far either is above the true minimum, per round.


class Objective(ABC):
    """A problem divided among the clients of one run. Models are flat vectors; `models` holds one a row.

    Client i's loss is the mean over its records, and the global loss is the mean over clients.
    Nothing here keeps state that a result depends on, since all algorithms of a run share one objective.
    """

    initial_model: Array  # Feasible, and in the dtype that models travel in.
    constraint: Constraint  # Fitted to the model.
    records: Array  # How many records each client has in a round; at least one.
    batch_size: int | None = None  # Records in a minibatch; None for all of a client's.
    convex: bool = True
    changes: bool = False  # Whether losses depend on the round.
    holds_out: bool = False  # Whether clients keep records of their own out of training.
    ridge: float = 0.0  # Every loss includes ½·ridge·‖x‖², which touches no data.
    evaluation_flops: float = 0.0  # The rough cost of one model's loss and accuracy, which sets how often to measure.
    numbers_at_once: int = 2**17  # The size of one batch of models, which should stay in the processor's cache.
    concurrent: bool = False  # Whether it is safe, and pays, to compute gradients in several threads at once.
    # A sentence for each way in which the records shaped the problem without noise, with its remedy. Any voids a proof.
    breaches: tuple[str, ...] = ()
    # BatchNorm's running statistics, which are no part of a model. For `losses` and `test_scores` they follow it.
    initial_statistics: Array | None = None
    keeps_statistics_local: bool = False

    @abstractmethod
    def gradients(self, models: Array, batches: Sequence[Batch]) -> Array:
        """Row k is the mean gradient over batches[k] at models[k], ridge included. An empty batch has mean zero."""

    def one_record_gradients(self, models: Array, round: int) -> Array | None:
        """Where each client has one record, there may be a quicker way to every client's gradient, one a row."""
        return None

    @abstractmethod
    def clipped_sums(self, models: Array, batches: Sequence[Batch], clip: float, norm: int) -> Array:
        """Row k is the sum over batches[k] of each record's gradient, clipped in the ℓ1 or ℓ2 `norm`. No ridge.

        A record whose gradient has no finite norm adds nothing: a NaN would pass through any noise and give it away.
        """

    def to_device(self, models: Array) -> "DeviceRows | None":
        """All clients' models on the GPU that computes their gradients, if there is one and it has room."""
        return None

    def device_sums(
        self, models: "DeviceRows", batches: Sequence[Batch], clipping: tuple[float, int] | None
    ) -> "DeviceRows":
        """For models from `to_device`: each batch's sum of gradients or, with a clip and a norm, its clipped sum."""
        raise NotImplementedError

    @abstractmethod
    def losses(self, models: Array, round: int) -> Array:
        """Each model's global training loss."""

    def client_loss(self, model: Array, client: int, round: int) -> float:
        """One client's mean loss over all its records, ridge included."""
        raise SettingError("this problem does not give one client's loss")

    def held_out_scores(self, model: Array, client: int) -> tuple[float, float]:
        """The mean loss and accuracy on the records that a client holds out. Either is NaN where there is none."""
        return math.nan, math.nan

    @cached_property
    def with_flipped_labels(self) -> "Objective":
        """One whose gradients take class c for classes − 1 − c."""
        return self._with_flipped_labels()

    def _with_flipped_labels(self) -> "Objective":
        raise SettingError(NO_LABELS)

    def grouped(self, jobs: list[Job]) -> list[list[Job]]:
        """Which of the clients' `jobs` are computed together. Each group keeps their order."""
        size = max(1, self.numbers_at_once // len(self.initial_model))
        return [jobs[first : first + size] for first in range(0, len(jobs), size)]

    def test_scores(self, models: Array) -> tuple[Array | None, Array | None]:
        """Each model's mean loss and accuracy on the test set. Either is None where it means nothing."""
        return None, None

    def comparators(self, rounds: int) -> Comparators | None:
        """None where the minimum cannot be certified; regret is then null."""
        return None

    def class_counts(self) -> dict[str, Array]:
        """For each class, how many of its records each client holds."""
        return {}

    def state_layout(self) -> dict[str, Array | tuple[int, tuple[int, ...], str]]:
        """A network's state_dict: each fixed value, or else a start, shape and dtype in a model with its statistics."""
        return {}

    def facts(self, rounds: int) -> dict[str, Any]:
        """Plain JSON values for run.json, such as `chance_accuracy`."""
        return {}


def checked_constraint(constraint: Constraint | None) -> Constraint:
    checks.instance("constraint", constraint, Constraint | None, "a feasible set, such as ds.L2Ball(10)")
    return Unconstrained() if constraint is None else constraint


def clip_factors(norms: Any, clip: float) -> Array:
    """What shrinks vectors with these norms to at most `clip`. A zero vector is left alone."""
    return clip / np.maximum(norms, clip)


def clipped_rows(gradients: Array, clip: float, norm: int) -> Array:
    """Each row shrunk to at most `clip`, or zero if its norm is not finite."""
    norms = np.linalg.norm(gradients, norm, axis=1, keepdims=True)
    return np.where(np.isfinite(norms), gradients * clip_factors(norms, clip), 0)
