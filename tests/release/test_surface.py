"""A program written against a release keeps working: the public surface may grow, and never shrinks."""

import pytest
import surface


@pytest.fixture(scope="module")
def now():
    return surface.facts()


def test_nothing_released_is_gone_or_changed(now):
    assert sorted(fact for fact in surface.pinned() - now if not fact.endswith(" is required")) == []


def test_no_released_call_needs_a_new_argument(now):
    then = surface.pinned()
    required = [fact for fact in now - then if fact.endswith(" is required")]
    assert [fact for fact in required if f"{fact.partition('(')[0]}() is callable" in then] == []
