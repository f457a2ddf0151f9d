"""The printed tables: which one is shown, how long it is, and that its shares add up."""

import re
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.profiler import record_function

from backspan.errors import InputError
from backspan.model.locations import Site
from backspan.model.report import PhaseLineRow, PythonCause
from backspan.render.breakdown import breakdowns
from backspan.render.notebook import NotebookReport
from backspan.render.table_choice import By, TableChoice
from backspan.render.terminal import report as terminal
from backspan.render.terminal.console import plain_console
from support.commands import backspan
from support.modelled import own_report, pause
from support.pictures import TRAINING, trace_of
from support.simulated import simulate, tensors


@pytest.fixture(scope="module")
def report():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True), 2)

    def step():
        with record_function("prepare"):
            pause(20_000)
        with record_function("train"):
            encoder(torch.ones(16, 32, 32)).sum().backward()

    return own_report(step)


@pytest.fixture
def printed(capsys, monkeypatch):
    def print_report(report, by=None, top=8, width=120):
        console = plain_console()
        console.width = width
        monkeypatch.setattr(terminal, "plain_console", lambda: console)
        terminal.print_reports([("run", replace(report, findings=[]))], False, TableChoice(by, top))
        return capsys.readouterr().out

    return print_report


def on_gpu(range_name="block", **options):
    def step(machine, _):
        with machine.span(range_name, "user_annotation"):
            machine.wait(300)
            machine.op("mm", "gemm_bf16", 1000, inputs=tensors([4096, 4096], [4096, 4096]))
        machine.synchronise()

    return simulate(step, **options)


def shown_us(table):
    rows = [*(entry for entry in table.entries if not entry.depth), *filter(None, [table.others])]
    return sum(entry.total_us for entry in rows) + sum(us for _, us in table.rest)


@pytest.mark.slow
@pytest.mark.parametrize("by", [by for by in By if by not in (By.memory, By.path)])
@pytest.mark.parametrize("top", [1, 100])
def test_each_table_adds_up_to_the_step(report, by, top):
    (table,) = breakdowns(report, TableChoice(by, top))
    assert (table.by, len(table.entries)) == (by, min(top, len(getattr(report, f"{by.value}s"))))
    assert shown_us(table) == pytest.approx(report.steps.mean_us)


def test_a_ranges_python_time_is_counted_once_on_the_devices_clock():
    report = on_gpu()
    (table,) = breakdowns(report, TableChoice(By.range))
    assert table.entries[0].python_us >= 300
    assert shown_us(table) == pytest.approx(report.steps.mean_us)


@pytest.mark.slow
def test_the_verdict_comes_first_and_python_ranks_a_line(report, printed):
    text = printed(report)
    assert " ".join(text.split("\n", 2)[2].split()).startswith(report.diagnosis.summary)
    heading, first = text[text.index("forward  backward") :].splitlines()[:2]
    assert heading.split() == ["forward", "backward", "Python", "step", "least", "headroom", "line"]
    assert re.match(r"\s*0 µs\s+0 µs\s+20\.\d ms", first)
    assert "in layers.*.self_attn" in text
    assert re.search(r"20\.\d ms +\d+%  prepare", text)


@pytest.mark.slow
@pytest.mark.parametrize("width", [80, 120])
def test_a_long_path_keeps_its_line_number_and_its_notes(report, printed, width):
    line = replace(
        report.lines[0],
        file="transformers/models/llama/modeling_llama_with_a_long_name.py",
        line=1234,
        called_from=Site("train.py", 7, "main"),
        python_causes=[PythonCause("gc", "gc", 1, 15_000)],
    )
    text = printed(replace(report, lines=[line]), By.line, width=width)
    for expected in ("name.py:1234", "called from train.py:7", "Python: garbage collection 15.0 ms"):
        assert expected in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= width


@pytest.mark.parametrize(("name", "tables"), [("block", [By.op, By.range]), ("nccl:all_reduce", [By.op])])
def test_only_the_scripts_own_ranges_are_shown_unasked(name, tables):
    assert [table.by for table in breakdowns(on_gpu(name), TableChoice())] == tables


def test_the_hardware_line_names_the_roof_or_says_that_it_is_unknown(printed):
    known, unknown = (" ".join(printed(on_gpu(gpu=gpu)).split()) for gpu in ("NVIDIA A100-SXM4-40GB", "NVIDIA Z9"))
    assert re.search(r"MFU 3\d\.\d%; roofs of 312 TFLOP/s in bf16 and 1,555 GB/s \(.*data sheet\); 100% of", known)
    assert "441 µs 559 µs aten::mm" in known
    assert "MFU unknown; the roofs are unknown (--peaks" in unknown
    assert "headroom op" not in unknown


def test_the_costly_lines_of_data_loading_are_named(printed):
    rows = [PhaseLineRow("data", "set.py", line, "load", None, us) for line, us in ((4, 900), (5, 1))]
    assert re.search(r"Data loading +set.py:4 900 µs *\n", printed(replace(on_gpu(), phase_lines=rows)))


def test_the_options_choose_the_table_and_a_missing_one_is_explained(tmp_path):
    (tmp_path / "a.json").write_bytes(trace_of(TRAINING))
    done = backspan("report", "--by", "module", "--top", "1", "a.json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "This run has no modules." in done.stdout
    assert len(re.findall(r"%  aten::", done.stdout)) == 1
    assert re.search(r"%  \d+ more", done.stdout)
    for wrong in (["--by", "kernel"], ["--top", "0"]):
        assert backspan("report", *wrong, "a.json", cwd=tmp_path).returncode == 2


def test_a_notebook_chooses_its_table_too():
    report = NotebookReport(**vars(on_gpu("<b>")))
    html = report.show(by="range", top=1)._repr_html_()
    assert "&lt;b&gt;</td>" in html
    assert "aten::mm</td>" not in html
    with pytest.raises(InputError, match="line, module, op, range"):
        report.show(by="kernel")
