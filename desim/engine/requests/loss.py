"""A client's loss on its own records."""

from desim.client.algorithm import Program
from desim.client.requests import Loss
from desim.engine.life import Life
from desim.engine.requests.computation import Computer
from desim.engine.rounds import Rounds
from desim.problems.base import Objective


def loss(objective: Objective, rounds: Rounds, computer: Computer, life: Life, request: Loss) -> Program:
    round = rounds.of[life.node]
    yield from computer.pass_over_records(life)
    return objective.client_loss(computer.state(life.node, request.x), life.node, round)
