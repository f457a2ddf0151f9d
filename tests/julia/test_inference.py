"""The recorder's questions to inference, its reading of a tape, and its macro, under real Julia with no Zygote."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from backspan.julia import RECORDER
from support.servers import program
from support.zygote import FIXTURES

pytestmark = [pytest.mark.julia, pytest.mark.slow]
PROGRAM = """
include(ARGS[1]); include(ARGS[2])
tape_of(back) = Backspan.read_tape(back)
obstacles = Backspan.find_obstacles(tape_of(map(call -> pullback_of(call, (1, 2)), CALLS)))

inner = Pullback{Tuple{typeof(guarded),Float64},Any}((1, Any[1, 2], Any[]))
cycle = Any[fill(pullback_of((plain, 1.0), (inner,)), 50), rand(10)]
push!(cycle, cycle)
tape = Dict(string(one.method.name) => one for one in tape_of(cycle))
counts = (; tape["guarded"].calls, tape["guarded"].pullbacks, ran = collect(tape["guarded"].ran),
          callers = [string(one.method.name) for one in tape["guarded"].callers])

Backspan.record(path, f, args::Tuple; name, warnings) = (; name, value = f(args...), warnings)
refusal(run) = try run() catch error; error.message end
x = [1.0, 2.0]
forms = [
    Backspan.@profile_gradient("p", gradient(plain, 1.0)),
    Backspan.@profile_gradient("p", Zygote.withgradient(v -> sum(v), 2 .* x)),
    Backspan.@profile_gradient("p", gradient(x) do v; prod(v) end),
    Backspan.@profile_gradient("p", plain(1.0)),
    Backspan.@profile_gradient("p", plain(sum(x))),
    refusal(() -> Backspan.@profile_gradient("p", sum(plain.(x)))),
]
print(Backspan.json((; obstacles, counts, forms)))
"""


@pytest.fixture(scope="module")
def found():
    command = [program("julia"), "--startup-file=no", "-e", PROGRAM, RECORDER, FIXTURES / "obstacles.jl"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_obstacle_is_found_at_the_line_to_change_and_nothing_else_is(found):
    marked = {
        (path.name, number, mark[1].strip())
        for path in FIXTURES.glob("obstacles*.jl")
        for number, text in enumerate(path.read_text().splitlines(), 1)
        if (mark := re.search(r"\S +# (.*)", text))
    }
    named = {
        (Path(one["file"]).name, one["line"], f"{one['kind']} {one['name']}".strip()) for one in found["obstacles"]
    }
    assert named == marked


def test_a_global_that_is_read_after_a_loop_is_not_charged_for_its_rounds(found):
    assert sorted(one["pullbacks"] for one in found["obstacles"] if one["kind"] == "global") == [1, 2]


def test_a_tape_gives_calls_callers_and_the_statements_that_ran(found):
    assert found["counts"] == {"calls": 50, "pullbacks": 150, "ran": [1, 2], "callers": ["plain"]}


def test_the_macro_takes_the_forms_that_users_have(found):
    usual, anonymous, block, short, *_ = found["forms"]
    assert usual == short == {"name": "plain", "value": pytest.approx(5.43656), "warnings": []}
    assert (anonymous["value"], block["value"], anonymous["warnings"]) == (6, 2, [])


def test_the_macro_says_what_it_would_leave_out(found):
    *_, warned, refusal = found["forms"]
    assert warned["warnings"][0].startswith("`sum(x)` was computed beforehand")
    assert refusal.startswith("Only `sum` would be differentiated, because `plain.(x)` is computed first.")


def test_a_function_typed_at_the_prompt_has_its_text(tmp_path):
    typed = [
        f"include({json.dumps(str(RECORDER))});",
        "twice(x) = 2x",
        'write("text", Backspan.text_of(string(only(methods(twice)).file))); exit()',
    ]
    ours, theirs = pty.openpty()
    command = [program("julia"), "--startup-file=no", "--history-file=no", "--banner=no"]
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TERM": "xterm"}, **terminal) as process:
        os.close(theirs)
        with os.fdopen(ours, "r+b", buffering=0) as screen:
            screen.write("".join(f"{line}\n" for line in typed).encode())
            with pytest.raises(OSError, match="Input/output"):
                screen.readall()
        assert process.wait(60) == 0
    assert (tmp_path / "text").read_text() == "twice(x) = 2x"
