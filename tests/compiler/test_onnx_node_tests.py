"""ONNX's own operator tests, in shares that the workers can divide."""

import functools

import pytest

from benchmarks.node_tests import REFUSED, WRONG, load_node_tests, onnx_runtime_passes, outcome_of

SHARES = 4

all_tests = functools.cache(load_node_tests)


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_nearly_all_match_and_none_is_wrong(share):
    outcomes = {
        test.name: outcome_of(test)[0]
        for test in filter(onnx_runtime_passes, all_tests()[share::SHARES])
    }
    assert len(outcomes) > 250
    assert [name for name, outcome in outcomes.items() if outcome == WRONG] == []
    assert list(outcomes.values()).count(REFUSED) <= 0.05 * len(outcomes)
