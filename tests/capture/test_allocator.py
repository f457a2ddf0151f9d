"""On real torch and glibc: the profiler does not make a step take fresh memory for each tensor."""

import platform

import pytest

from support.commands import Script

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The C library is not glibc"),
]


def test_profiled_steps_reuse_their_tensors_memory_and_the_other_steps_have_the_allocator_as_it_was(tmp_path):
    script = Script(
        tmp_path,
        """
        import resource
        from backspan.capture.steps.allocator import _find_settings
        x = torch.randn(32, 200, 128, requires_grad=True)
        for _ in range(100):
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            torch.stack([x[:, t].tanh() for t in range(100)]).sum().backward()
            fresh_mib = (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults) * resource.getpagesize() >> 20
            settings = _find_settings()
            with open("steps.log", "a") as log:
                print(fresh_mib, settings.tcache_bins.value if settings else 64, file=log)
        """,
    )
    report = script.report()
    fresh_mib, bins = zip(*(map(int, line.split()) for line in (tmp_path / "steps.log").open()), strict=True)
    assert "page_faults" not in report.warning_codes
    # Each of the 100 gradients has 3 MiB.
    assert max(fresh_mib[9:13]) < max(100, *fresh_mib[3:7])
    assert set(bins[3:7]) == {64}


def test_threads_may_come_and_go_while_the_allocators_cache_is_off(tmp_path):
    script = Script(
        tmp_path,
        """
        from concurrent.futures import ThreadPoolExecutor
        model = nn.Linear(64, 64)
        while True:
            with ThreadPoolExecutor(4) as pool:
                torch.cat(list(pool.map(model, torch.ones(64, 64).chunk(8)))).sum().backward()
        """,
    )
    assert script.report("--steps", "40").steps.count == 40
