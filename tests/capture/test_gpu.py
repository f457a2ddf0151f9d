import pytest
import torch

from support.commands import Script
from support.reports import assert_adds_up, costliest_backward

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA or ROCm device")]


def test_kernels_are_charged_to_lines_and_the_step_waits_for_them(tmp_path):
    script = Script(
        tmp_path,
        """
        weights = torch.randn(4096, 4096, device="cuda", requires_grad=True)
        for _ in range(100):
            product = weights @ weights  # product
            product.relu().sum().backward()
        """,
    )
    report = script.report()
    product = costliest_backward(report.lines)
    assert (report.clock, product.line) == ("device", script.line("product"))
    assert report.steps.unprofiled_median_us > product.backward_us > product.forward_us > 0
    assert_adds_up(report)
