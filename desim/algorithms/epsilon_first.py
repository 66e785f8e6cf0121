"""Two methods take ε where all others take the step."""

from typing import Any, Self

from desim.client.algorithm import Algorithm


class EpsilonFirst(Algorithm):
    """The summary says so when ε was given by position, since the number may have been meant as a step."""

    def __new__(cls, *given: Any, **named: Any) -> Self:
        self = super().__new__(cls)
        if given and given[0] is not None and "step" not in named and cls.__module__.startswith("desim."):
            self.summary_notes = (f"Its first argument, {given[0]}, is ε and not the step, which is set by step=.",)
        return self
