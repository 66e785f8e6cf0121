"""Letting time pass."""

from desim.client.algorithm import Program
from desim.client.requests import Sleep
from desim.engine.clock import Clock
from desim.engine.life import Life


def sleep(clock: Clock, life: Life, request: Sleep) -> Program:
    return life.sleep_until(clock.now + request.duration_s)
