import os
import sys
import warnings

import pytest

# Test processes run side by side, and more threads than cores would make them all crawl.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_make_parametrize_id(val, argname):
    """Keeps a file's bytes out of a test's name: an archive holds its time, so xdist's workers would disagree."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture
def desim_main(monkeypatch, tmp_path, capsys):
    """Calls the command in this process, in an empty folder. Gives the exit code and all that it printed."""
    from desim.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("warnings.formatwarning", warnings.formatwarning)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["desim", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        code, printed = exit.value.code, "".join(capsys.readouterr())
        return (1, printed + code) if isinstance(code, str) else (code or 0, printed)

    return call
