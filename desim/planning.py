"""From a scenario and a seed to the engine's setups, with all that can be refused or warned of before a run."""

import math
from collections.abc import Iterable
from functools import cache

from desim import checks, footprint
from desim.assumptions import broken_assumptions
from desim.client.algorithm import Algorithm
from desim.client.stand_in import StandIn
from desim.compression import Compression
from desim.errors import SettingError
from desim.measure import evaluation
from desim.measure.evaluation import EvaluationPlan
from desim.network.byzantine import Byzantine
from desim.network.crossing import stages_warning
from desim.network.network import Network
from desim.network.round_graphs import Graphs
from desim.network.topology import TimedTopology
from desim.patience import default_patience_s, model_wire_bytes
from desim.scenario import Scenario, compute_times
from desim.setup import Setup

_ROUNDS_OF_AN_EARLY_STOP = 1000  # What is budgeted for when `rounds` may be only an upper limit.
_SWEEPS_TO_LEARN = 20  # On digits, sparse DGD overtakes lone clients once each entry has been sent 5 to 15 times.


class Plan:
    """One objective and one set of graphs serve all algorithms. `warnings` pairs a label (or None) with a sentence."""

    def __init__(self, scenario: Scenario, seed: int, only: Iterable[str] | None = None) -> None:
        self.scenario, self.seed = scenario, seed
        wanted = [only] if isinstance(only, str) else list(only or scenario.algorithms)
        for label in wanted:
            checks.choice("algorithm", label, scenario.algorithms)
        self.objective = scenario.problem.build(scenario.network.sites, seed)
        clients, model = scenario.network.clients, self.objective.initial_model
        checks.fits_in_memory(
            f"a run of {clients:,} clients with {len(model):,} parameters", footprint.client_bytes(clients, model)
        )
        if scenario.stop_accuracy is not None and self.objective.test_scores(model[None])[1] is None:
            raise SettingError("stop_accuracy needs a classification problem with a test set")
        self._compute_s = compute_times(scenario)
        self._comparators, self._graphs = cache(self.objective.comparators), cache(self._new_graphs)
        self.patience_s, self.round_s = self._pacing(Algorithm, scenario.network, scenario.patience_s, scenario.round_s)
        self.graphs = self._graphs_of(scenario.network, self.round_s)
        self.warnings: list[tuple[str | None, str]] = []
        self.setups = [
            self._setup(label, algorithm) for label, algorithm in scenario.algorithms.items() if label in wanted
        ]
        for setup in self.setups:
            self._check_memory(setup)
            self._check_compression(setup)
            self._check_assumptions(setup)

    def _new_graphs(self, network: Network, slot_s: float | None) -> Graphs:
        return Graphs(network.topology, self.seed, slot_s)

    def _graphs_of(self, network: Network, round_s: float | None) -> Graphs:
        return self._graphs(network, round_s if isinstance(network.topology, TimedTopology) else None)

    def _pacing(
        self, algorithm: Algorithm | type[Algorithm], network: Network, patience_s: float | None, round_s: float | None
    ) -> tuple[float, float | None]:
        if round_s is None and isinstance(network.topology, TimedTopology):
            # Without a timetable, a client with nobody in range would race through its rounds alone.
            round_s = patience_s if patience_s and math.isfinite(patience_s) else network.topology.step_s
        if round_s is not None:
            return round_s, round_s
        if patience_s is None:
            sent_bytes = self._wire_bytes(algorithm.compression)
            patience_s = default_patience_s(network, algorithm, sent_bytes, self._compute_s, self.seed)
        return patience_s, None

    def _stand_in(self, compression: Compression | None) -> StandIn | None:
        model_bytes = self.scenario.model_bytes
        return None if model_bytes is None else StandIn(model_bytes, self.objective.initial_model, compression)

    def _wire_bytes(self, compression: Compression | None) -> int:
        return model_wire_bytes(self.objective.initial_model, compression, self._stand_in(compression))

    def _setup(self, label: str, algorithm: Algorithm) -> Setup:
        scenario, network = self.scenario, algorithm.network or self.scenario.network
        paced_by = scenario if algorithm.patience_s is None and algorithm.round_s is None else algorithm
        patience_s, round_s = self._pacing(algorithm, network, paced_by.patience_s, paced_by.round_s)
        rounds = algorithm.rounds or scenario.rounds
        stops_early = scenario.stop_s is not None or scenario.stop_accuracy is not None
        budgeted_rounds = min(rounds, _ROUNDS_OF_AN_EARLY_STOP) if stops_early else rounds
        every, sample = evaluation.plan(scenario.evaluation, self.objective, network, budgeted_rounds, self.seed)
        if algorithm.needs_bounded_set and math.isinf(self.objective.constraint.diameter):
            raise SettingError(
                f"algorithm {label!r} takes Frank–Wolfe steps, which need a bounded feasible set: "
                "give the problem a constraint, such as ds.L2Ball(10)"
            )
        if any(isinstance(fault, Byzantine) and fault.flips_labels for fault in network.faults):
            self.objective.with_flipped_labels  # noqa: B018  # Refuses a problem without classes.
        has_server = hasattr(algorithm, "serve")
        return Setup(
            label=label,
            algorithm=algorithm,
            network=network,
            graphs=Graphs.around_server(network.clients) if has_server else self._graphs_of(network, round_s),
            objective=self.objective,
            seed=self.seed,
            rounds=rounds,
            compute_s=self._compute_s,
            patience_s=patience_s,
            round_s=round_s,
            horizon_rounds=scenario.horizon_rounds,
            evaluation=EvaluationPlan(
                every,
                sample,
                self._comparators(rounds) if every == 1 else None,
                scenario.evaluation.metrics,
                frozenset(network.liars(with_server=has_server)),
            ),
            stop_s=scenario.stop_s,
            stop_accuracy=scenario.stop_accuracy,
            stand_in=self._stand_in(algorithm.compression),
        )

    def _warn(self, label: str | None, sentence: str) -> None:
        if (label, sentence) not in self.warnings:
            self.warnings.append((label, sentence))

    def _check_memory(self, setup: Setup) -> None:
        """Refuse a run that cannot fit. Only warn if it may end early or leave links unused, for then it may fit."""
        if not (link_bytes := footprint.link_bytes(setup)):
            return
        needed_bytes = footprint.client_bytes(setup.nodes, self.objective.initial_model) + link_bytes
        what = f"with what it keeps for each of about {setup.graphs.links_used(setup.rounds):,.0f} links"
        uses_all_links = setup.algorithm.needs_doubly_stochastic or footprint.models_per_link(setup)
        if uses_all_links and setup.stop_s is None and setup.stop_accuracy is None:
            checks.fits_in_memory(f"algorithm {setup.label!r}, {what},", needed_bytes)
            return
        try:
            checks.fits_in_memory(f"If it runs all its rounds and uses every link, then {what} it", needed_bytes)
        except SettingError as error:
            self._warn(setup.label, f"{error}.")

    def _check_compression(self, setup: Setup) -> None:
        compression = setup.algorithm.compression
        if compression is None or compression.entries_sent == 1 or setup.algorithm.suits_sparse_messages:
            return
        wait_rounds = 1 / compression.entries_sent - 1
        if not compression.error_feedback:
            harm = "Without error feedback, the entries that a sparse message leaves out read as zero and shrink models"
        elif setup.rounds < _SWEEPS_TO_LEARN * wait_rounds:
            harm = (
                f"A link carries each entry once in about {round(wait_rounds + 1, 1):,g} rounds, "
                f"of {setup.rounds:,} in all, and in between its stale copy pulls models back"
            )
        else:
            return
        self._warn(
            setup.label,
            f"{harm}, so it may do worse than no communication at all. Send a larger fraction, or use ds.Quantise.",
        )

    def _check_assumptions(self, setup: Setup) -> None:
        algorithm, graphs = setup.algorithm, setup.graphs
        if self.objective.convex and setup.evaluation.every == 1 and setup.evaluation.comparators is None:
            self._warn(None, "Regret is not measured: the best model could not be certified.")
        compute_s = max(distribution.quantile(0.5) for distribution in set(self._compute_s))
        if sentence := stages_warning(setup.network, graphs.numbered(1), self._wire_bytes(None), compute_s):
            self._warn(None if algorithm.network is None else setup.label, sentence)
        if setup.has_server:
            return
        if (groups := graphs.groups(setup.rounds)) > 1:
            self._warn(
                None if algorithm.network is None else setup.label,
                f"The graphs never connect the clients: they form {groups} groups that cannot all reach each other.",
            )
        for sentence in broken_assumptions(setup):
            self._warn(setup.label, sentence)
