"""The recorder under real Julia, on the project's own differentiation fixture."""

import json
import os
import subprocess

import msgspec
import pytest

import backspan as api
from backspan.comparison.gradients import compare_gradients
from backspan.model.report import Report
from support.commands import backspan, report_of, until
from support.reports import assert_adds_up, costliest_backward
from support.servers import program
from support.service import Service
from support.zygote import FIXTURES

pytestmark = pytest.mark.julia
FIXTURE = FIXTURES / "fixture_ad.jl"
SCRIPT = FIXTURE.read_text()


@pytest.fixture(scope="module")
def julia(tmp_path_factory):
    """Return the environment variables of a Julia project that has no package installed."""
    empty = tmp_path_factory.mktemp("project")
    return os.environ | {"JULIA": program("julia"), "JULIA_PROJECT": str(empty), "JULIA_LOAD_PATH": "@:@stdlib"}


@pytest.fixture(scope="module")
def service(julia, tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("julia"))
    running.env |= {name: value for name, value in julia.items() if name.startswith("JULIA")}
    with running:
        yield running


@pytest.fixture(scope="module")
def job_report(service):
    (worker,) = until(lambda: service.owner.get("/workers").json(), "the worker")
    assert worker["versions"]["julia"].startswith("1.")
    capture = {"steps": 5, "baseline": 2, "warmup": 0}
    job = service.ended_job(service.submit(target="model.jl:workload", script=SCRIPT, project="julia", capture=capture))
    assert job["status"] == "succeeded", job["error"]
    assert service.owner.get(f"/runs/{job['run_id']}/timeline").json()["span_count"] > 10
    assert (
        b"dispatch_us,gc_us"
        in service.owner.get(f"/runs/{job['run_id']}/tables/lines", params={"format": "csv"}).content
    )
    return msgspec.json.decode(service.owner.get(f"/runs/{job['run_id']}/report").content, type=Report)


def test_a_job_gives_each_pass_its_line_and_its_time(job_report):
    assert_adds_up(job_report)
    spinning = costliest_backward(job_report.lines)
    assert (spinning.file, spinning.function) == ("model.jl", "spin")
    callers = {
        job_report.flame.stacks[node.parent].name: node for node in job_report.flame.stacks if node.name == "spin"
    }
    assert (callers["squares"].backward_us, callers["back"].forward_us) == (0, 0)
    assert min(callers["squares"].forward_us, callers["back"].backward_us) > 0
    assert (job_report.steps.count, len(job_report.steps.unprofiled_us)) == (5, 2)
    assert min(job_report.gradient.function_us, job_report.sampling.compile_us, job_report.sampling.samples) > 0
    (gradient,) = job_report.fingerprint.tensors
    assert gradient.norm == pytest.approx(sum((2 * x) ** 2 for x in (1, 2, 3, 4)) ** 0.5)


@pytest.mark.slow
def test_the_macro_writes_a_run_file_and_a_wrong_gradient_is_noticed(job_report, julia, tmp_path):
    code = f"""
        include({json.dumps(backspan("recorder").stdout.strip())}); include({json.dumps(str(FIXTURE))})
        Backspan.zygote() = (pullback = backspan_pullback,)
        f, (x,) = wrong()
        Backspan.@profile_gradient "a \\"b\\" é.backspan" f(x)
    """
    subprocess.run([julia["JULIA"], "-e", code], env=julia, cwd=tmp_path, check=True)
    assert compare_gradients(job_report, api.report(tmp_path / 'a "b" é.backspan')).verdict == "differ"


@pytest.mark.slow
def test_a_bench_times_the_passes_and_says_how_to_get_forward_mode(julia):
    done = backspan("bench", "--json", "--budget", 60, "--sweep", "n=4..16", f"{FIXTURE}:workload", env=julia)
    bench = json.loads(done.stdout)
    primal, reverse, forward = bench["strategies"]
    assert (bench["best"], bench["inputs"], reverse["agrees"], primal["name"]) == ("reverse", 4, True, "primal")
    assert 'Pkg.add("ForwardDiff")' in forward["skipped"]
    assert [point["size"] for point in bench["sweep"]["points"]] == [4, 8, 16]


@pytest.mark.parametrize(
    ("text", "function", "status", "cause"),
    [
        ("using Zygote", ":workload", 2, """-e 'import Pkg; Pkg.add("Zygote")'"""),
        pytest.param("workload() = (sum, ([1.0],))", ":workload", 2, "Zygote is not installed", marks=pytest.mark.slow),
        pytest.param(SCRIPT, ":failing", 1, 'raised no "such" step', marks=pytest.mark.slow),
        pytest.param(SCRIPT, ":absent", 2, "no function named 'absent'", marks=pytest.mark.slow),
        (SCRIPT, "", 2, "such as model.jl:workload"),
    ],
    ids=["using", "unloaded", "failing", "absent", "script"],
)
def test_a_run_that_cannot_be_made_says_why(julia, tmp_path, text, function, status, cause):
    (tmp_path / "model.jl").write_text(text)
    done = backspan("run", f"model.jl{function}", cwd=tmp_path, env=julia)
    assert (done.returncode, cause in done.stderr) == (status, True), done.stderr


def test_a_run_ends_with_no_exit_hook_or_finalizer_and_lists_what_was_written(julia, tmp_path):
    hooks = """
    atexit(() -> write("saved by a hook", "1"))
    const held = finalizer(_ -> write("saved by a finalizer", "1"), Ref(0))
    const child = open(`sh -c "cat; touch 'saved by a child'"`, "w")
    const progress = open("progress.log", "w")
    print(progress, "loaded")
    """
    (tmp_path / "model.jl").write_text(SCRIPT + hooks)
    counts = ("--steps", 1, "--baseline", 1, "--warmup", 0)
    report = report_of(backspan("run", "--json", *counts, "model.jl:workload", cwd=tmp_path, env=julia))
    assert not list(tmp_path.glob("saved*"))
    assert ((tmp_path / "progress.log").read_text(), report.provenance.written_files) == ("loaded", ["progress.log"])


def test_a_missing_julia_says_how_to_install_it(tmp_path):
    done = backspan("run", f"{FIXTURE}:workload", cwd=tmp_path, env=os.environ | {"JULIA": "", "PATH": str(tmp_path)})
    assert (done.returncode, "https://julialang.org/install" in done.stderr) == (2, True)


@pytest.mark.slow
def test_rules_are_named_by_their_definitions_and_reach_no_further(julia, tmp_path):
    (tmp_path / "rules.jl").write_text(
        """module Model
    function ChainRulesCore.rrule(::RuleConfig, ::typeof(Base.clamp), x::T; strict = true) where {T}
        return x, Δ -> (NoTangent(), Δ)
    end
    loss(x) = clamp(x)
    Zygote.@adjoint ste(x) = round(x), Δ -> (Δ,)
    energy(x) = typeof(first(x))
    rrule(layer::Dense{T}, x) where {T} = layer(x), identity
    @adjoint function broadcasted(::Style, ::typeof(tanh), x)
        return x, identity
    end
end"""
    )
    recorder = json.dumps(backspan("recorder").stdout.strip())
    code = f'include({recorder}); foreach(println, Backspan.rules_in(abspath("rules.jl")))'
    done = subprocess.run([julia["JULIA"], "-e", code], env=julia, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        '2:3 => "rrule(clamp)"',
        '6:6 => "@adjoint ste"',
        '8:8 => "rrule(Dense)"',
        '9:10 => "@adjoint broadcasted tanh"',
    ], done.stderr
