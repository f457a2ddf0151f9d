"""On real torch: the step is found without help, and the script is stopped or outlasted."""

import os
import signal
import subprocess

import pytest

from backspan.pipeline import build_report
from support.commands import BACKSPAN, DELAY_US, Script, is_gone, until
from support.recordings import load
from support.reports import assert_adds_up, costliest_backward, first_warning, row

pytestmark = pytest.mark.slow

MODELS = """
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    def train(model):
        Slow.apply(model(torch.ones(4))).sum().backward()
"""
OPTIMIZERS = """
    one, two = (torch.optim.SGD(model.parameters(), lr=0.1) for model in (first, second))
"""

# name: (loop, what ends a step, calls of Slow in a step)
LOOPS = {
    "gradient accumulation": (
        """
    optimizer = torch.optim.SGD(first.parameters(), lr=0.1)
    for micro in range(1, 1000):
        train(first)
        if micro % 4 == 0:
            optimizer.step()
    """,
        "optimizer",
        4,
    ),
    "two optimizers at different rates": (
        OPTIMIZERS
        + """
    for _ in range(100):
        for _ in range(3):
            train(first); one.step()
        train(second); two.step()
    """,
        "optimizer",
        4,
    ),
    "an optimizer that never steps beside one that does": (
        OPTIMIZERS
        + """
    for _ in range(40):
        train(first); one.step()
    """,
        "optimizer",
        1,
    ),
    "no optimizer and a cell called in a loop": (
        """
    for _ in range(100):
        state = torch.ones(4)
        for _ in range(30):
            state = first(state)
        Slow.apply(state).sum().backward()
    """,
        "backward",
        1,
    ),
    "several backward passes over one graph": (
        """
    for _ in range(100):
        out = Slow.apply(first(torch.ones(4)))
        for entry in range(4):
            torch.autograd.grad(out, first.weight, torch.eye(4)[entry], retain_graph=True)
    """,
        "backward",
        1,
    ),
    "an evaluation before the optimizer is made": (
        """
    with torch.no_grad():
        for _ in range(100):
            first(torch.ones(4))
    optimizer = torch.optim.SGD(first.parameters(), lr=0.1)
    for _ in range(100):
        train(first); optimizer.step()
    """,
        "optimizer",
        1,
    ),
    "an optimizer whose steps cannot be seen": (
        OPTIMIZERS
        + """
    step = torch.compile(lambda: one.step(), backend="eager")
    for _ in range(40):
        train(first); step()
    """,
        "backward",
        1,
    ),
    "an optimizer that is made anew in each step": (
        """
    for _ in range(40):
        noise = torch.zeros(4, requires_grad=True)
        optimizer = torch.optim.SGD([noise], lr=0.1)
        Slow.apply(noise).sum().backward(); optimizer.step()
    """,
        "optimizer",
        1,
    ),
    "a short loop before the real one": (
        """
    optimizer = torch.optim.SGD(first.parameters(), lr=0.1)
    for _ in range(5):
        first(torch.ones(4)).sum().backward(); optimizer.step()
    optimizer = torch.optim.SGD(second.parameters(), lr=0.1)
    while True:
        train(second); optimizer.step()
    """,
        "optimizer",
        1,
    ),
    "two threads that take over from the main one": (
        """
    def loop(model):
        while True:
            train(model)
    for _ in range(10):
        first(torch.ones(4)).sum().backward()
    for model in (first, second):
        threading.Thread(target=loop, args=[model]).start()
    """,
        "backward",
        1,
    ),
    "a closure": (
        """
    class Twice(torch.optim.SGD):
        def step(self, closure):
            closure(); closure()
            super().step()
    optimizer = Twice(first.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.step(lambda: train(first))
    """,
        "optimizer",
        2,
    ),
    "another thread": (
        """
    def loop():
        while True:
            train(first)
    threading.Thread(target=loop).start()
    """,
        "backward",
        1,
    ),
    "loader workers and short epochs": (
        """
    loader = torch.utils.data.DataLoader(torch.ones(6, 4), batch_size=2, num_workers=1)
    while True:
        for batch in loader:
            Slow.apply(first(batch)).sum().backward()
    """,
        "backward",
        1,
    ),
    "a loop that catches everything": (
        """
    while True:
        try:
            train(first)
        except BaseException:
            pass
    """,
        "backward",
        1,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_the_step_is_found(tmp_path, name):
    loop, step_on, calls = LOOPS[name]
    report = Script(tmp_path, MODELS + loop).report()
    assert (report.provenance.step_on, report.steps.count, report.steps.traced) == (step_on, 5, False)
    assert row(report.ops, name="Slow").calls == calls
    assert report.steps.unprofiled_median_us >= calls * DELAY_US
    assert "Slow.apply" in costliest_backward(report.lines).source
    assert_adds_up(report)


@pytest.mark.parametrize("grad", [False, True])
def test_inference_has_a_step_for_each_round_of_module_calls(tmp_path, grad):
    loop = f"""
    torch.set_grad_enabled({grad})
    for _ in range(60):
        out = second(first(torch.ones(2, 4)))
    """
    report = Script(tmp_path, MODELS + loop).report()
    assert (report.provenance.step_on, report.steps.count, report.gradient.ratio) == ("module", 5, None)
    assert row(report.ops, name="aten::linear").calls == 2
    assert report.totals.backward_host_us == 0


def test_a_model_that_is_copied_after_an_evaluation_is_its_own_and_one_backward_is_reported(tmp_path):
    loop = """
    import copy
    with torch.no_grad():
        for _ in range(6):
            first(torch.ones(4))
        torch.save(first, "saved")
        twin = copy.deepcopy(first)
        twin.weight.zero_(); twin.bias.zero_()
        assert twin(torch.ones(4)).abs().sum() == 0
    assert b"backspan" not in open("saved", "rb").read()
    train(first)
    """
    slow = costliest_backward(Script(tmp_path, MODELS + loop).report().lines)
    assert "Slow.apply" in slow.source
    assert slow.backward_us >= DELAY_US


def test_step_counts_and_the_end_of_a_step_are_options(tmp_path):
    script = Script(
        tmp_path, MODELS + LOOPS["gradient accumulation"][0].replace("train(first)", "print(micro); train(first)")
    )
    done = script.run(
        "--step-on", "backward", "--warmup", 4, "--baseline", 2, "--steps", 3, "--detail", 1, "--out", "r"
    )
    report = build_report(load(tmp_path / "r"))
    assert (report.steps.count, len(report.steps.unprofiled_us), row(report.ops, name="Slow").calls) == (3, 2, 1)
    # One more step is spent on the profiler's own warm-up.
    assert [word for word in done.stdout.splitlines() if word.isdigit()][-1] == str(4 + 2 + 1 + 3 + 1)


def test_a_script_that_is_asked_to_run_its_handlers_cleans_up_and_goes_no_further_and_leaves_no_process(tmp_path):
    loop = """
    import subprocess
    open("child", "w").write(str(subprocess.Popen(["sleep", "300"], start_new_session=True).pid))
    try:
        for _ in range(1000):
            train(first)
        open("finished", "w")
    finally:
        open("cleaned", "w")
    """
    assert Script(tmp_path, MODELS + loop).run("--run-exit-handlers").returncode == 0
    assert (tmp_path / "cleaned").exists()
    assert not (tmp_path / "finished").exists()
    assert is_gone(int((tmp_path / "child").read_text()))


@pytest.mark.parametrize(("steps", "unprofiled", "traced"), [(1, 0, True), (2, 0, True), (6, 3, True), (11, 5, False)])
def test_a_script_that_ends_early_gets_a_report_and_a_warning(tmp_path, steps, unprofiled, traced):
    script = Script(
        tmp_path,
        f"""
        torch.randn(100).sum()  # set-up
        weights = torch.ones(4, requires_grad=True)
        for _ in range({steps}):
            out = Slow.apply(weights)  # slow
            out.sum().backward()
        """,
    )
    report = script.report()
    slow = costliest_backward(report.lines)
    assert slow.line == script.line("slow")
    assert slow.forward_us > 0
    assert slow.backward_us >= DELAY_US
    assert script.line("set-up") not in [line.line for line in report.lines]
    assert (len(report.steps.unprofiled_us), report.steps.traced) == (unprofiled, traced)
    assert f"ended after {steps} step" in first_warning(report)
    assert_adds_up(report)


@pytest.mark.parametrize("steps", [1, 11])
def test_a_thread_that_ends_early_gets_a_report(tmp_path, steps):
    loop = f"""
    from concurrent.futures import ThreadPoolExecutor
    ThreadPoolExecutor().submit(lambda: [train(first) for _ in range({steps})])
    """
    report = Script(tmp_path, MODELS + loop).report()
    assert "Slow.apply" in costliest_backward(report.lines).source
    assert f"ended after {steps} step" in first_warning(report)


def test_a_long_set_up_does_not_keep_a_single_step_from_its_report(tmp_path):
    loop = """
    total = 0
    for number in range(400_000):
        total += number
    train(first)
    """
    report = Script(tmp_path, MODELS + loop).report()
    assert "Slow.apply" in costliest_backward(report.lines).source
    assert row(report.modules, root="first").backward_us > 0


def test_ctrl_c_keeps_what_was_recorded(tmp_path):
    script = Script(tmp_path, MODELS + "\n    train(first); train(first); open('ready', 'w'); time.sleep(200)")
    command = [BACKSPAN, "run", "--out", "r", script.path]
    # A shell starts a background job with the signal ignored, and children inherit that.
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, **options) as process:
        until((tmp_path / "ready").exists, "the script")
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 0
    assert "interrupted after 2 steps" in load(tmp_path / "r").warnings[0]


def test_the_capture_yields_to_the_scripts_own_profiler(tmp_path):
    loop = """
    for step in range(100):
        with torch.profiler.profile() if step in (0, 11) else torch.enable_grad() as profiler:
            train(first)
        if profiler:
            assert "SlowBackward" in [event.key for event in profiler.key_averages()]
    """
    report = Script(tmp_path, MODELS + loop).report()
    assert row(report.ops, name="Slow").calls == 1
    assert min(report.steps.each_us) >= DELAY_US


def test_a_compiled_model_is_compiled_once_and_charged_to_its_call(tmp_path):
    script = Script(
        tmp_path,
        """
        from torch._dynamo.backends.debugging import aot_eager
        def backend(graph, inputs):
            print("compiling", file=sys.stderr)
            return aot_eager(graph, inputs)
        layers = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64))
        model = torch.compile(layers, backend=backend, fullgraph=True)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(100):
            out = model(torch.ones(512, 64))  # compiled
            out.sum().backward()
            optimizer.step()
        """,
    )
    done = script.run("--out", "r")
    assert done.stderr.count("compiling") == 1, done.stderr
    report = build_report(load(tmp_path / "r"))
    assert row(report.shapes, line=script.line("compiled"), op="CompiledFunction").backward_us > 0
    assert {module.root for module in report.modules} == {"model"}
    assert not report.steps.traced


def test_an_inner_gradient_on_the_line_of_the_outer_one_is_no_step_of_its_own(tmp_path):
    report = Script(
        tmp_path,
        """
        weights = torch.ones(8, requires_grad=True)
        for _ in range(50):
            torch.func.grad(lambda x: x.sin().sum())(weights).square().sum().backward()
        """,
    ).report()
    assert (row(report.ops, name="aten::square").calls, report.steps.traced) == (1, False)
