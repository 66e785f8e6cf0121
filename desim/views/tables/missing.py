"""What a run may not have measured, and what it would take."""

from desim.errors import SettingError


class NotMeasuredError(SettingError):
    """The run has nothing of the kind that was asked for. A report leaves that part out."""


_CERTIFIED = "It needs a convex problem, and every round measured: ds.Evaluation(every=1)."
_HELD_OUT = "It needs a classifier whose clients hold records out, as in ds.Logistic(data, held_out=0.2)."
NEEDS = {
    "own_loss": "It needs clients that hold records out: give the problem held_out=0.2.",
    "own_accuracy": _HELD_OUT,
    "worst_accuracy": _HELD_OUT,
    "accuracy": "It needs a classifier with a test set.",
    "test_loss": "It needs a test set.",
    "regret": _CERTIFIED,
    "static_regret": _CERTIFIED,
    "regret_per_round": _CERTIFIED,
    "client_accuracy": "It needs a classifier with a test set.",
    "gap": "It needs a fixed convex problem, whose least loss is known.",
    "epsilon": "No algorithm here has a privacy guarantee.",
}
