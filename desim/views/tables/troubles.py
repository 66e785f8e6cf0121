"""Which algorithms ended with a result that is not worth reading."""

from desim.views.folder.run_folder import RunFolder

CHANCE_MARGIN = 0.05  # An accuracy this close to guessing is called "at chance".


def at_chance(run: RunFolder) -> list[str]:
    """The labels whose final accuracy is about that of guessing."""
    chance = (run.info.get("problem") or {}).get("chance_accuracy")
    if chance is None:
        return []
    return list(run.summary.loc[run.summary["accuracy"] <= chance + CHANCE_MARGIN, "algorithm"])


def diverged(run: RunFolder) -> list[str]:
    return list(run.summary.loc[run.summary["status"] == "diverged", "algorithm"])


def target(run: RunFolder) -> float | None:
    """With a target, all that reach it end about equally accurate, and the result is the time that they took."""
    return run.info["settings"].get("stop_accuracy")


def reached(run: RunFolder) -> list[str]:
    ended, least = run.summary, target(run)
    if least is None:
        return []
    return list(ended.loc[(ended["stopped_by"] == "accuracy") | (ended["accuracy"] >= least), "algorithm"])


def missed(run: RunFolder) -> list[str]:
    if target(run) is None:
        return []
    arrived = reached(run)
    return [label for label in run.labels if label not in arrived]


def by_label(run: RunFolder) -> dict[str, str]:
    """The worst trouble of each algorithm that has one, in the words that tables and legends show."""
    all_down = run.summary.loc[run.summary["status"] == "all_down", "algorithm"]
    kinds = {"at chance": at_chance(run), "all clients down": all_down, "diverged": diverged(run)}
    kinds["unfinished"] = [label for label in run.labels if label not in set(run.summary["algorithm"])]
    return {label: trouble for trouble, labels in kinds.items() for label in labels}
