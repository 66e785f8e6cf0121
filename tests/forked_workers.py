"""A sweep's workers and Dask's as forks of a process that has only done the imports, which take seconds."""

import multiprocessing
import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

from desim.sweeps import worker


def _context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([worker.__name__, "pytest", "distributed"])  # One that is missing is passed over.
    return context


def _dask(folder, arguments):
    import dask

    os.chdir(folder)
    dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"})
    sys.argv = ["dask", *map(str, arguments)]
    runpy.run_module("dask", run_name="__main__")


def start_dask(folder, *arguments):
    """As the command `dask` would, in that folder."""
    process = _context().Process(target=_dask, args=(folder, arguments))
    process.start()
    return process


def _serve(requests, replies, environment):
    os.environ.clear()
    os.environ.update(environment)
    os.dup2(requests.fileno(), 0)
    os.dup2(replies.fileno(), 1)
    worker._serve()


class _Fork:
    """As much of a Popen as a Worker uses."""

    def __init__(self, command, *, env, **options):
        context = _context()
        (requests, to_child), (from_child, replies) = context.Pipe(duplex=False), context.Pipe(duplex=False)
        with requests, to_child, from_child, replies:
            self._process = context.Process(target=_serve, args=(requests, replies, env))
            self._process.start()
            self.stdin = os.fdopen(os.dup(to_child.fileno()), "wb")
            self.stdout = os.fdopen(os.dup(from_child.fileno()), "rb")
        self.kill = self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self.stdin, self.stdout:
            self.wait()


@pytest.fixture(autouse=True)
def forked_workers(request, monkeypatch):
    """In force wherever it is imported, unless the test is marked `real_workers`."""
    if "forkserver" in multiprocessing.get_all_start_methods() and "real_workers" not in request.keywords:
        monkeypatch.setattr(worker, "subprocess", SimpleNamespace(Popen=_Fork, PIPE=subprocess.PIPE))
