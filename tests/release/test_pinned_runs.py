"""The same scenario and seed give the same events and models as in the release. digests.py says how to update one."""

import pytest
from digests import PINNED, digest, pinned
from release_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_a_run_is_as_pinned(name):
    now, then = digest(name), pinned(name)
    assert now["kinds"] == then["kinds"]
    assert now["events"] == then["events"]
    for column, total in then["sums"].items():
        # Noise is calibrated by a search, whose last digits depend on the libraries.
        assert now["sums"][column] == pytest.approx(total, rel=1e-6 if column == "noise_multiplier" else 1e-11), column
    assert now["dtype"] == then["dtype"]
    rounding = 1e-4 if then["dtype"] == "float32" else 1e-6 if then["sums"]["noise_multiplier"] else 1e-9
    for key in ("models", "norms"):
        assert now[key] == pytest.approx(then[key], abs=rounding * max(then["norms"])), key


def test_no_pinned_run_has_lost_its_case():
    assert {path.stem for path in PINNED.glob("*.json")} == set(CASES)
