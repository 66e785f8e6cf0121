import contextlib
import io

import desim as ds


def test_a_run_prints_where_there_is_no_epsilon():
    run = ds.run(ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic([1, 2, 3]), {"ε→δ": ds.DGD()}, rounds=2))
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as terminal:
        print(run, flush=True)
    assert b"eps?delta" in terminal.buffer.getvalue()
