"""A profile and a report display as a table."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

import backspan


def rows_of(html):
    return [["".join(cell.itertext()) for cell in row] for row in ElementTree.fromstring(html).iter("tr")]


def test_a_profile_displays_its_lines_with_the_users_text_escaped(tmp_path):
    weights = torch.ones(4, requires_grad=True)
    profile = backspan.profile(tmp_path / "run")
    assert "No run file has been written" in profile._repr_html_()
    with profile:
        weights.sin().sum().backward()  # <script>&
    html = profile._repr_html_()
    assert html == profile.report()._repr_html_()
    heading, *rest = rows_of(html)
    assert heading[-2:] == ["line", "source"]
    assert "weights.sin().sum().backward()  # <script>&" in [cells[-1] for cells in rest]
    assert "Gradient accumulation" in [cells[-2] for cells in rest]
    assert "Warning: The block ended" in html


def test_a_stock_trace_displays_its_ops_and_sums_those_that_do_not_fit():
    names = "sin cos tan exp log abs neg sqrt tanh sinh cosh atan erf ceil floor round sign relu".split()  # noqa: SIM905
    ones = torch.ones(4)
    with torch.profiler.profile() as profiler:
        for name in names:
            getattr(torch, name)(ones)
    heading, *rows = rows_of(backspan.report(profiler)._repr_html_())
    assert (heading[-2], rows[0][-2][:6], rows[15][-2]) == ("op", "aten::", "3 more")


_SESSION = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in (
    "import backspan, torch\\nw = torch.ones(4, requires_grad=True)",
    "def loss():\\n    return w.sin().sum()",
    "with backspan.profile() as p:\\n    for _ in range(20):\\n        loss().backward()\\n        p.step()",
):
    shell.run_cell(cell, store_history=True).raise_error()
print(shell.display_formatter.format(shell.user_ns["p"])[0]["text/html"])
"""


@pytest.mark.slow
def test_ipython_shows_lines_by_the_number_of_their_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", _SESSION], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ["<cell 2>:2", "return w.sin().sum()"] in [cells[-2:] for cells in rows_of(done.stdout)]


def test_a_report_shows_what_is_alive_at_its_peak():
    report = backspan.report(Path(__file__).parents[1] / "fixtures/memory-1/blocks.backspan")
    heading, first, *_ = rows_of(report.show("memory").text)
    assert (heading, first[:2]) == (["alive", "held for", "kinds"], ["9.82 MiB", "train.py:12"])
