"""Hands out masks, and holds each client to the conditions of their proof."""

from desim.client.turn import Turn
from desim.compute.masking import Mask, Masking
from desim.network.round_graphs import Graphs
from desim.privacy.ledger import Ledger
from desim.privacy.masks import Masks
from desim.setup import Setup


def client_graphs(setup: Setup) -> Graphs:
    """A server holds no seeds: its clients pair up by the network's own topology."""
    return Graphs(setup.network.topology, setup.seed) if setup.has_server else setup.graphs


class MaskDealer:
    def __init__(self, setup: Setup, ledger: Ledger, seed: int) -> None:
        self._setup, self._ledger, self._seed = setup, ledger, seed
        self._masking: Masking | None = None
        self._last: dict[int, Mask] = {}

    def deal(self, masks: Masks, client: int, round: int, turn: Turn) -> tuple[Mask, float]:
        """The masks for one release, and their gain. None is ever used twice, even where the proof is void."""
        masking = self._masking or self._begin(masks)
        masking.check_same(masks)
        last = self._last.get(client)
        serial = last.serial + 1 if last is not None and last.round == round else 0
        if serial:
            self._ledger.void_masks(f"Client {client} made two masked releases in round {round}. Make one a round.")
        # A server's message opens its round, and clients answer it.
        elif turn.heard_round - self._setup.has_server >= round:
            self._ledger.void_masks(
                f"Client {client} took in messages of round {turn.heard_round} before its masked release of round "
                f"{round}. Call private_gradient before that round's gather or receive."
            )
        mask = self._last[client] = masking.of(client, round, serial)
        return mask, masking.terms.gain

    def _begin(self, masks: Masks) -> Masking:
        """A liar holds its seeds from the start, whenever it lies. A lying server holds none."""
        setup, liars = self._setup, len(self._setup.network.liars(with_server=False))
        self._masking = Masking(client_graphs(setup), setup.rounds, self._seed, masks, liars)
        self._ledger.masks = self._masking.terms
        if liars > masks.colluders:
            self._ledger.void_masks(
                f"Liars know their masks, so they count as colluders, and this run has {liars}. "
                f"Use ds.Masks(colluders={liars})."
            )
        return self._masking
