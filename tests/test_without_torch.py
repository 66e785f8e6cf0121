"""Intel Macs install desim without torch."""

import subprocess
import sys

SCRIPT = """
import sys
import desim as ds

sys.modules["torch"] = None
run = ds.run(ds.Scenario(ds.Network(ds.ring(3)), ds.Quadratic([1, 2, 3]), {"dgd": ds.DGD()}, rounds=2))
print("torch" in run.info["versions"])
try:
    ds.Neural(ds.mlp(), ds.dataset([[1], [2]], [0, 1]))
except ds.DesimError as error:
    print(error)
"""


def test_all_but_neural_problems_run_without_torch():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.stdout.startswith("False\nds.Neural needs torch"), done.stderr
