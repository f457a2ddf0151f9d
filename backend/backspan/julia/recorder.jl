"""
Records where a Zygote gradient spends its time, as a Backspan run file.

    include("recorder.jl")
    Backspan.@profile_gradient "loss.backspan" gradient(loss, w, b)

It needs only the standard library, and the Zygote of the active project.
"""
module Backspan

using Profile, Random

export @profile_gradient

const FORMAT_VERSION = 2

"The input cannot be profiled. The message tells the user why."
struct Refusal <: Exception
    message::String
end
Base.showerror(io::IO, refusal::Refusal) = print(io, refusal.message)

include("recorder/syntax.jl")
include("recorder/sources.jl")
include("recorder/provenance.jl")
include("recorder/timing.jl")
include("recorder/frames.jl")
include("recorder/sampling.jl")
include("recorder/tape.jl")
include("recorder/inference.jl")
include("recorder/fingerprint.jl")
include("recorder/json.jl")
include("recorder/zip.jl")
include("recorder/profile_gradient.jl")

"""
    record(path, f, args; steps, baseline = 5, warmup = 3, pullback = Zygote.pullback)

Profile the gradient of `f` at `args`, and write the run file `path`. First `baseline` steps are timed with no profiler.
Then `steps` steps are sampled, by default about four seconds' worth.
"""
record(path, f, args; pullback = zygote().pullback, options...) =
    Base.invokelatest(record_with, pullback, path, f, Tuple(args); options...)

function record_with(
    pullback, path, f, args;
    name = string(f), command = [name], steps = nothing, baseline = 5, warmup = 3, seed = nothing, progress = _ -> nothing,
    on_files = _ -> nothing, warnings = String[],
)
    isdir(dirname(abspath(path))) || throw(Refusal("Cannot write $path: its folder does not exist."))
    dy = cotangent(f(args...))
    seed === nothing || Random.seed!(seed)
    progress("compiling")
    # Without invokelatest, part of the gradient would be compiled before the clock starts.
    first_call_s = @elapsed y, gradients = Base.invokelatest(gradient!, zeros(UInt64, 3), 0, pullback, f, args, dy)
    tensors = fingerprints(args, gradients)
    isempty(tensors) && throw(Refusal("$name has no argument of real floating-point numbers that its result depends on."))

    run!(marks) = Base.invokelatest(gradients!, marks, pullback, f, args, dy)
    # Collect the compiler's garbage now, so that the gradient is not charged for it.
    GC.gc()
    gradient_s = call_time_s(count -> run!(zeros(UInt64, 3count)))
    batch = batch_size(gradient_s)
    marks, step_s = zeros(UInt64, 3batch), batch * gradient_s
    progress("unprofiled")
    call(count) = Base.invokelatest(calls, f, args, count)
    forward(count) = Base.invokelatest(calls, pullback, (f, args...), count)
    timings = time_passes(run!, marks, call, forward, baseline; warmup = min(warmup, ceil(Int, warmup * 2STEP_S / step_s)))
    steps = something(steps, clamp(round(Int, 20STEP_S / step_s), 3, 20))
    progress("profiled")
    # Collect the function's garbage, and let the heap settle again.
    steady_times(() -> run!(marks), 0; warmup = min(warmup, 1))
    sampled, files = sample(run!, zeros(UInt64, 3batch * steps), sample_interval_s(steps * step_s))
    progress("writing")
    inference = explain(pullback, f, args, warnings)

    files = sort!(filter(file -> is_user_file(file) && text_of(file) !== nothing, files ∪ files_in(inference)))
    on_files(files)
    git = git_checkout(dirname(something(get(filter(isabspath, files), 1, nothing), abspath("."))))
    names = short_names(files, git === nothing ? pwd() : git.root)
    sources = ["sources/$index.txt" => text_of(file) for (index, file) in enumerate(files)]
    precision = minimum(tensor -> tensor.bits, tensors)
    manifest = (
        format = "backspan-run", version = FORMAT_VERSION, name, command, seed,
        step_on = "gradient", hardware = Sys.cpu_info()[1].model, environment = environment(pullback),
        git = git === nothing ? nothing : (; git.commit, git.dirty), branch = git === nothing ? nothing : git.branch,
        fingerprint = (; precision = "float$precision", loss = finite(norm(y)), generators = "", scaled = false, tensors),
        sources = Dict(names[file] => source.first for (file, source) in zip(files, sources)),
        warnings, samples = "samples.json",
    )
    samples = (;
        sampled..., frames = renamed(sampled.frames, names), inference = renamed(inference, names), timings..., batch,
        first_call_us = 1e6first_call_s,
    )
    write_zip(path, ["manifest.json" => json(manifest), "samples.json" => json(samples), sources...])
    return path
end

"Return what the tape and inference say of the gradient, or `nothing` if it has no tape of Zygote's that can be read."
function explain(pullback, f, args, warnings)
    package = ad_package(pullback)
    isdefined(package, :Pullback) || return nothing
    try
        tape = read_tape(last(pullback(f, args...)))
        # Later versions of Julia give differentiated code no lines at all.
        unreached = VERSION < v"1.12-" ? unreached_lines(tape, package) : []
        return (; functions = length(tape), obstacles = find_obstacles(tape), unreached)
    catch error
        error isa InterruptException && rethrow()
        reason = first(first(split(sprint(showerror, error), '\n')), 200)
        push!(warnings, "Inference could not be asked what hides the types, so no such cause is named: $reason")
        return nothing
    end
end

files_in(inference) = inference === nothing ? String[] : String[one.file for obstacle in inference.obstacles for one in (obstacle, obstacle.reach...)]

end
