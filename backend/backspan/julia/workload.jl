# Loads FILE:FUNCTION in its own Julia project, for a run or a bench.

import Random, TOML

include("recorder.jl")

"Run the file in Main, as `julia FILE ARGS` would, and return its FUNCTION."
function load_file(target)
    # Option 36 is PR_SET_CHILD_SUBREAPER. It lets us find and kill children that detach themselves.
    Sys.islinux() && ccall(:prctl, Cint, (Cint, Culong...), 36, 1, 0, 0, 0)
    file = abspath(target["source"])
    project = Base.current_project(dirname(file))
    project === nothing || Base.set_active_project(project)
    append!(empty!(ARGS), target["args"])
    Base.include(Main, file)
    name = Symbol(target["function"])
    Base.invokelatest(isdefined, Main, name) ||
        throw(Backspan.Refusal("$(target["source"]) has no function named '$name'."))
    return Base.invokelatest(getfield, Main, name)
end

function make_workload(make; keywords...)
    workload = Base.invokelatest(make; keywords...)
    workload isa Tuple && length(workload) == 2 && workload[2] isa Tuple ||
        throw(Backspan.Refusal("$make must return a function and the tuple of its arguments, not a $(typeof(workload))."))
    return workload
end

"Flush the standard streams, the logger, and files in global variables. Julia has no list of all its open files."
function flush_output()
    globals = (getfield(Main, name) for name in names(Main; all = true) if isdefined(Main, name))
    logger = Base.CoreLogging.global_logger()
    files = [file for file in (globals..., hasfield(typeof(logger), :stream) ? logger.stream : nothing) if file isa IOStream]
    for stream in (stdout, stderr, files...)
        isopen(stream) && flush(stream)
    end
    Libc.flush_cstdio()
end

"Return `Zygote.pullback`, or `backspan_pullback` if the file defines one with the same interface."
function chosen_pullback()
    is_named = Base.invokelatest(isdefined, Main, :backspan_pullback)
    return is_named ? Base.invokelatest(getfield, Main, :backspan_pullback) : Backspan.zygote().pullback
end

"""
Return whether the error is bad input (`is_refusal`) or a failure of the user's code, a one-sentence message, and the
stack trace that Julia would print without Backspan.
"""
function explain_error(error, trace)
    while error isa LoadError
        error = error.error
    end
    error isa Backspan.Refusal && return (is_refusal = true, message = error.message, trace = "")
    error isa InterruptException && return (is_refusal = true, message = "It was interrupted, and nothing was kept.", trace = "")
    text = Base.invokelatest(sprint, showerror, error; context = :limit => true)
    if error isa ArgumentError && (found = match(r"Package (\w+) not found in current path", text)) !== nothing
        return (is_refusal = true, message = Backspan.missing_package(found[1]), trace = "")
    elseif occursin("is required but does not seem to be installed", text)
        project = Base.shell_escape(dirname(Base.active_project()))
        cure = "julia --project=$project -e 'import Pkg; Pkg.instantiate()'"
        return (is_refusal = true, message = "The project's packages are not installed. Install them with: $cure", trace = "")
    end
    first_line, rest... = split(text, '\n')
    headline = endswith(first_line, ':') && !isempty(rest) ? "$first_line $(lstrip(rest[1], ['#', ' ']))" : first_line
    frames = collect(Iterators.takewhile(frame -> !startswith(string(frame.file), Backspan.RECORDER_FOLDER), stacktrace(trace)))
    shown = Base.invokelatest(sprint, Base.show_backtrace, frames; context = :stacktrace_types_limited => Ref(false))
    return (is_refusal = false, message = headline, trace = "ERROR: $text$shown\n")
end
