"""The brief forms stay under 4 kB whatever a run holds, and keep what a reader must not miss."""

import json
from dataclasses import replace
from typing import get_args

import msgspec
import pytest

import backspan as package
from backspan.cli.bisect_output import print_brief_bisection
from backspan.comparison.build import ComparedRun, build_comparison
from backspan.comparison.gate import GateResult
from backspan.comparison.schema import GradientDifference, NamedChange
from backspan.errors import InputError
from backspan.gate.bisection import BisectResult
from backspan.model.notices import Notice, WarningCode
from backspan.model.report import Diagnosis, Finding, NamedTime, Straggler
from backspan.render.brief.comparison import brief_comparison, comparison_text
from backspan.render.brief.details import finding_details, line_details
from backspan.render.brief.report import brief_report, report_text
from support.commands import Script, backspan
from support.pictures import TRAINING, report_of, stretched
from support.ranks import rank_trace
from support.warm import warm_python

pytestmark = pytest.mark.slow
# Plain, wide, escaped in JSON, a terminal's escape code, and no UTF-8 at all.
LETTERS = ["a", "🙂", '"\\', "\x1b[2J\n", "\udcff"]


@pytest.fixture
def report(run_file):
    return package.report(run_file)


def assert_small(brief, text):
    assert max(len(msgspec.json.encode(brief)), len(text.encode())) < 4000
    assert "\x1b" not in text


def crowded(report, long):
    finding = Finding(long, "high", long, long, 1, long, long, 1234.5678, 0.5, [long] * 9, long, long, long, [long], "")
    report.findings = [finding] * 500
    report.lines = [replace(report.lines[0], file=long, line=n, function=long, source=long) for n in range(1, 501)]
    report.shapes = [replace(report.shapes[0], file=long, line=1, op=long, shape=long)] * 500
    report.rest = [NamedTime(long, report.steps.mean_us, [])] * 500
    report.notices = [Notice(code, long) for code in reversed(get_args(WarningCode))] * 9
    report.diagnosis = Diagnosis("findings", long, "communication", long[1:], 1234.5678)
    report.steps.disturbed, report.provenance.flaw = True, "stalled"
    report.rank, report.world_size, report.straggler = 0, 512, Straggler(511, 1234.5678, 10**6, 10**6)
    return report


@pytest.mark.parametrize("letters", LETTERS, ids=ascii)
def test_a_crowded_report_fits_and_says_what_it_left_out(report, letters):
    long = letters * 3000
    brief = brief_report(long, crowded(report, long))
    assert_small(brief, text := report_text(brief))
    assert min(len(brief.findings), len(brief.lines), len(brief.warnings)) > 0
    shown = {"findings": brief.findings, "lines": brief.lines, "remainders": brief.rest, "warnings": brief.warnings}
    totals = {name: len(rows) + brief.left_out[name] for name, rows in shown.items()}
    assert totals == {"findings": 500, "lines": 500, "remainders": 500, "warnings": len(report.warnings)}
    assert (brief.warning_codes[0], set(brief.warning_codes)) == ("disturbed", set(get_args(WarningCode)))
    assert f"Left out: {brief.left_out['findings']} of the findings" in text
    for answer in (text, finding_details(long, report, 500), line_details(long, report, long, 1)):
        assert_small(None, answer)
        for doubt in ("Disturbed", "not whole", "rank 0 of 512", "Rank 511 is the straggler", "missing_events"):
            assert doubt in answer


@pytest.mark.parametrize("letters", LETTERS, ids=ascii)
def test_a_crowded_comparison_fits_and_keeps_its_verdicts(report, letters, capsys):
    long = letters * 3000
    whole = build_comparison(*[ComparedRun(long, report, {})] * 2)
    line = replace(whole.lines[0], file=long, source=long, delta_us=-1234.5678)
    whole.lines = [*[replace(line, delta_us=1e6)] * 499, replace(line, line=77, significant=True)]
    whole.rest, whole.warnings = [NamedChange(1, 2, 1, True, long)] * 500, [long] * 500
    whole.gradients, whole.differing_gradients = "differ", [GradientDifference(long, 0.123456)] * 500
    whole.method = whole.machine = whole.advice = whole.gradients_reason = whole.base.git_commit = long
    whole.new.flaw = "script_failed"
    brief = brief_comparison(whole, GateResult("failed", long, 1))
    assert_small(brief, text := comparison_text(brief))
    assert (brief.lines[0].line, len(brief.lines) + brief.left_out["lines"]) == (77, 500)
    assert ", gradients differ.\nNEW is not whole: the script failed.\nThe gate failed." in text
    for as_json in (False, True):
        print_brief_bisection(BisectResult("undecided", long, None, long, whole, [], ["a" * 40] * 500), as_json)
        assert len(capsys.readouterr().out.encode()) < 4000


def test_a_brief_report_has_the_whole_reports_figures(report):
    brief, costliest = brief_report("run", report), max(report.lines, key=lambda row: row.total_us)
    assert (brief.diagnosis.verdict, brief.steps.disturbed) == (report.diagnosis.verdict, report.steps.disturbed)
    assert (brief.lines[0].file, brief.lines[0].line) == (costliest.file, costliest.line)
    assert brief.lines[0].backward_us == pytest.approx(costliest.backward_us, rel=1e-3)
    assert brief.steps.unprofiled_median_us == pytest.approx(report.steps.unprofiled_median_us, rel=1e-3)


def test_what_a_stock_trace_lacks_is_called_unknown():
    brief = brief_report("trace", report := report_of(TRAINING))
    assert (brief.lines, brief.ops[0].name, brief.peak_bytes, brief.steps.disturbed) == ([], "aten::mul", None, None)
    assert "Step: unknown with no profiler" in report_text(brief)
    assert "Whether other load disturbed it is unknown" in report_text(brief)
    with pytest.raises(InputError, match="has no lines"):
        line_details("trace", report, "train.py", 1)
    with pytest.raises(InputError, match="no finding 9"):
        finding_details("trace", report, 9)


def test_a_file_name_that_fits_two_files_is_refused(report):
    report.lines = [replace(report.lines[0], file=f"{folder}/model.py", line=3) for folder in "ab"]
    assert line_details("run", report, "/code/b/model.py", 3).startswith("b/model.py:3 ")
    with pytest.raises(InputError, match=r"a/model\.py, b/model\.py"):
        line_details("run", report, "model.py", 3)


def test_the_files_of_a_jobs_ranks_give_one_brief_report(tmp_path):
    for rank in range(3):
        (tmp_path / f"{rank}.json").write_bytes(rank_trace(rank))
    brief = json.loads(backspan("report", "--json", "--brief", *tmp_path.iterdir()).stdout)
    assert (brief["rank"], brief["straggler"]["rank"], brief["left_out"]["ranks"]) == (0, 2, 2)


def test_a_brief_comparison_holds_its_gate_and_exits_as_that_decides(tmp_path):
    for name, step_us in (("a.json", 1000), ("b.json", 9000)):
        (tmp_path / name).write_bytes(stretched(step_us))
    done = backspan("compare", "--brief", "--json", "--fail-gradients", "a.json", "b.json", cwd=tmp_path)
    brief = json.loads(done.stdout)
    assert (done.returncode, brief["gate"]["status"], brief["ratio"]) == (3, "undecided", 9)
    assert ", gradients unknown.\n" in backspan("compare", "--brief", "a.json", "b.json", cwd=tmp_path).stdout


def test_a_brief_run_names_its_run_file_and_keeps_the_scripts_output_apart(tmp_path):
    script = Script(tmp_path, "print('x' * 9000)\nwhile True: torch.ones(2, requires_grad=True).sum().backward()")
    done = script.run("--python", warm_python(), "--brief", "--out", "a.backspan")
    assert (done.stdout.startswith("Run: a.backspan\nVerdict: "), len(done.stdout) < 4000) == (True, True), done


@pytest.mark.parametrize(
    "words", ["report --by op a.py", "report --fit 50% a.py", "compare --markdown a b", "run --fit 50% a.py"]
)
def test_brief_is_refused_beside_another_form(tmp_path, words):
    (tmp_path / "a.py").touch()
    command, *rest = words.split()
    done = backspan(command, "--brief", *rest, cwd=tmp_path)
    assert (done.returncode, "Give either --brief or" in done.stderr) == (2, True), done.stderr
