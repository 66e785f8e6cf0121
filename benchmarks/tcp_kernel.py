"""Times one case on the kernel's TCP, and prints a CSV row for each turn. benchmarks/tcp.py runs it."""

import multiprocessing
import signal
import socket
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tcp_cases import CASES, FedAvg, Transfer
from tcp_emulator import Emulator, Line, Route, own_address, peer_address

_LIMIT_S = 1200  # For all turns of a case.
_DISTURBED_SHARE = 0.05  # A turn in which more packets were late is repeated.
_SO_RCVBUFFORCE, _BYTES_RETRANS_OFFSET = 33, 208


def connect(stack: ExitStack, src: int, dst: int, congestion: str = "cubic", window_bytes: int | None = None):
    """Both ends of a new, open connection."""
    near, listener = stack.enter_context(socket.socket()), stack.enter_context(socket.socket())
    for end, node in ((near, src), (listener, dst)):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion.encode())
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # As gRPC and NCCL do.
        end.bind((own_address(node), 0))
    if window_bytes:  # The sender's view of the window is what counts, so the buffer is fixed and the window clamped.
        listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, window_bytes)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, window_bytes)
    listener.listen()
    near.connect((peer_address(dst), listener.getsockname()[1]))
    return near, stack.enter_context(listener.accept()[0])


def receive(end: socket.socket, size_bytes: int, window_bytes: int | None = None) -> bytearray:
    data = bytearray(size_bytes)
    rest = memoryview(data)
    while rest:
        if not (count := end.recv_into(rest)):
            raise ConnectionError("the connection closed early")
        rest = rest[count:]
        if window_bytes:  # The kernel revises the clamp as packets come in.
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, window_bytes)
    return data


def retransmitted_bytes(end: socket.socket) -> int:
    return struct.unpack_from("Q", end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), _BYTES_RETRANS_OFFSET)[0]


def transfer_routes(case: Transfer) -> dict[tuple[int, int], Route]:
    routes, line = {}, Line(case.rate_bps, case.round_trip_s)
    for node in range(1, case.receivers + 1):
        routes[0, node] = Route([line], case.round_trip_s / 2, case.loss)
        routes[node, 0] = Route([Line(case.rate_bps, case.round_trip_s)], case.round_trip_s / 2, case.loss)
    return routes


def transfer(case: Transfer) -> tuple[float, int]:
    part = bytes(case.size_bytes // case.streams)
    with ExitStack() as stack, ThreadPoolExecutor(2 * case.streams * case.receivers) as pool:
        nodes = [*range(1, case.receivers + 1)] * case.streams
        pairs = [connect(stack, 0, node, case.congestion, case.window_bytes) for node in nodes]

        def send() -> float:
            began_s = time.monotonic()
            jobs = [pool.submit(near.sendall, part) for near, _ in pairs]
            for job in jobs + [pool.submit(receive, far, len(part), case.window_bytes) for _, far in pairs]:
                job.result()
            return time.monotonic() - began_s

        if case.idle_s is not None:
            send()
            time.sleep(case.idle_s)
        before = sum(retransmitted_bytes(near) for near, _ in pairs)
        return send(), sum(retransmitted_bytes(near) for near, _ in pairs) - before


def fedavg_routes(case: FedAvg) -> dict[tuple[int, int], Route]:
    routes, server = {}, len(case.round_trips_s)
    uplink, downlink = (Line(case.server_bps, max(case.round_trips_s)) for _ in range(2))
    for client, trip_s in enumerate(case.round_trips_s):
        routes[server, client] = Route([uplink, Line(case.link_bps, trip_s)], trip_s / 2, case.loss)
        routes[client, server] = Route([Line(case.link_bps, trip_s)], trip_s / 2, case.loss, downlink)
    return routes


def fedavg(case: FedAvg) -> tuple[float, int]:
    """Each client is a process that steps towards its own number, and takes `compute_s` over it."""
    import numpy as np

    def client(number: int, end: socket.socket) -> None:
        for _ in range(case.rounds):
            x = np.frombuffer(receive(end, case.size_bytes))
            done_s = time.monotonic() + case.compute_s
            x = x - 0.5 * (x - number)
            time.sleep(max(done_s - time.monotonic(), 0))
            end.sendall(x.data)

    def exchange(end: socket.socket):
        end.sendall(x.data)
        return np.frombuffer(receive(end, case.size_bytes))

    clients, x = len(case.round_trips_s), np.zeros(case.size_bytes // 8)
    with ExitStack() as stack, ThreadPoolExecutor(clients) as pool:
        pairs = [connect(stack, number, clients) for number in range(clients)]
        for number, (near, _) in enumerate(pairs):
            multiprocessing.get_context("fork").Process(target=client, args=(number, near), daemon=True).start()
        began_s = time.monotonic()
        for _ in range(case.rounds):
            x = np.mean(list(pool.map(exchange, [far for _, far in pairs])), axis=0)
        round_s = (time.monotonic() - began_s) / case.rounds
        assert np.allclose(x, (clients - 1) / 2 * (1 - 0.5**case.rounds))
        return round_s, sum(retransmitted_bytes(end) for pair in pairs for end in pair) // case.rounds


def main(name: str) -> None:
    case = CASES[name]
    routes, play = (fedavg_routes, fedavg) if isinstance(case, FedAvg) else (transfer_routes, transfer)
    emulator, kept = Emulator(routes(case)), 0
    signal.alarm(_LIMIT_S)
    for _ in range(3 * case.repeats):
        time_s, again_bytes = play(case)
        late_share = emulator.late_share()
        disturbed = late_share > _DISTURBED_SHARE
        print(f"{name},{time_s:.4f},{again_bytes},{late_share:.3f},{int(disturbed)}", flush=True)
        if (kept := kept + (not disturbed)) == case.repeats:
            break
        time.sleep(0.3)  # The closing packets leave the lines.


if __name__ == "__main__":
    main(sys.argv[1])
