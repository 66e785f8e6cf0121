"""Links for the kernel's TCP, on a TUN device in a network namespace that this process makes for itself.

Node i has the address 10.1.0.i+1, and reaches node j at 10.2.0.j+1. Swapping the 1 and the 2 turns a packet that leaves
into one that arrives, and keeps its checksums.
"""

import ctypes
import fcntl
import heapq
import itertools
import multiprocessing
import os
import random
import select
import struct
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

_CLONE_NEWNET, _TUNSETIFF, _IFF_TUN_NO_PI = 0x40000000, 0x400454CA, 0x1001
_SYN = 0x02
_LATE_S = 0.003


class Line:
    """A transmitter behind a drop-tail buffer of one round trip or 50 ms, whichever is more."""

    def __init__(self, rate_bps: float, round_trip_s: float) -> None:
        self._rate_bps, self._buffer_s, self._free_s = rate_bps, max(round_trip_s, 0.05), 0.0

    def admit(self, now_s: float, size_bytes: int) -> float | None:
        if self._free_s - now_s > self._buffer_s:
            return None
        self._free_s = max(now_s, self._free_s) + 8 * size_bytes / self._rate_bps
        return self._free_s


class Route(NamedTuple):
    """One direction between two nodes. Routes may share lines."""

    outgoing: list[Line]
    latency_s: float
    loss: float
    downlink: Line | None = None


def own_address(node: int) -> str:
    return f"10.1.0.{node + 1}"


def peer_address(node: int) -> str:
    return f"10.2.0.{node + 1}"


class Emulator:
    """Moves this process to a new network namespace, so nothing that it sends can leave. That needs root."""

    def __init__(self, routes: dict[tuple[int, int], Route]) -> None:
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace, which needs root on Linux")
        os.nice(-15)
        if os.getsid(0) == os.getpid() and (group := Path("/proc/self/autogroup")).exists():
            group.write_text("-15")  # Where the scheduler groups by session, nice counts only within one.
        self._routes, self._tun = routes, os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(self._tun, _TUNSETIFF, struct.pack("16sH", b"tun0", _IFF_TUN_NO_PI))
        commands = [f"address add {own_address(node)}/32 dev tun0" for node in {src for src, _ in routes}]
        commands += ["link set tun0 txqueuelen 20000 up", "route add 10.2.0.0/24 dev tun0"]
        subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
        Path("/proc/sys/net/ipv4/tcp_no_metrics_save").write_text("1")  # No connection learns from an earlier one.
        context = multiprocessing.get_context("fork")
        self._counts = context.RawArray("q", 2)  # The packets handed back, and those of them that were late.
        context.Process(target=self._forward, args=(os.getpid(),), daemon=True).start()

    def late_share(self) -> float:
        """The share of packets since the last call that a busy machine made over 3 ms late."""
        (packets, late), self._counts[:] = self._counts, (0, 0)
        return late / max(packets, 1)

    def _forward(self, parent: int) -> None:
        travelling, order, opening = [], itertools.count(), set()
        while os.getppid() == parent:
            wait_s = max(travelling[0][0] - time.monotonic(), 0.0002) if travelling else 1.0
            while select.select([self._tun], [], [], wait_s)[0]:
                packet, due_s, wait_s = bytearray(os.read(self._tun, 2048)), time.monotonic(), 0
                if packet[0] != 0x45 or (route := self._routes.get((packet[15] - 1, packet[19] - 1))) is None:
                    continue
                packet[13], packet[17] = 2, 1
                for line in route.outgoing:
                    due_s = due_s and line.admit(due_s, len(packet))
                # Handshakes are spared, since a connection is to be open and unharmed when the timing starts.
                ends = bytes(packet[12:24])
                if packet[33] & _SYN:
                    opening.add(ends)
                elif ends in opening and len(packet) < 100:
                    opening.remove(ends)
                elif random.random() < route.loss:
                    continue
                if due_s:
                    heapq.heappush(travelling, (due_s + route.latency_s, next(order), packet, route.downlink))
            while travelling and (late_s := time.monotonic() - travelling[0][0]) >= 0:
                due_s, _, packet, downlink = heapq.heappop(travelling)
                if downlink is None:
                    self._counts[0] += 1
                    self._counts[1] += late_s > _LATE_S
                    os.write(self._tun, packet)
                elif due_s := downlink.admit(due_s, len(packet)):
                    heapq.heappush(travelling, (due_s, next(order), packet, None))
