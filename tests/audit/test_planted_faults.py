from functools import partial

import pytest

from convexmtl import audit
from validation.papers.outside import proximal_gradient


@pytest.mark.parametrize(("fault", "name"), [("zeros", "matrix_observed_zeros"), ("transposed", "mode_1")])
def test_a_planted_fault_turns_a_pass_into_a_failure(fault, name):
    sound, faulty = (
        audit.run_suite(partial(proximal_gradient, each), names=[name], quiet=True) for each in (None, fault)
    )
    assert sound.passed
    assert faulty.outcomes[name].verdict.gap > 0.01
