# The benchmark subprocess for Julia code: `julia bench.jl FOLDER COMMANDS_FD REPLIES_FD`.
# It reads each command as a line of TOML, and replies with a line of JSON. bench/pytorch/commands.py describes them.

module BackspanBench

include("workload.jl")

const TURN_S = 0.05
const CHUNK = 12
const TOLERANCES = Dict(16 => 1e-2, 32 => 1e-3, 64 => 1e-7)
const FORWARD_DIFF = Base.PkgId(Base.UUID("f6369f11-7733-5829-9624-2563aa707210"), "ForwardDiff")

"Why a strategy is skipped."
struct MeasurementError <: Exception
    cause::String
    reason::String
end

mutable struct BenchState
    request::Dict{String,Any}
    # For each size and strategy, the garbage collection that a call causes when it runs by itself.
    gc_s::Dict{Any,Float64}
    keywords::Any
    make::Any
    f::Any
    args::Tuple
    outputs::Int
    tolerance::Float64
    # For each strategy, a function of no arguments that runs it, and the time that a call takes.
    runs::Dict{String,Any}
    call_s::Dict{String,Float64}
    BenchState(request) = new(request, Dict(), nothing, nothing)
end

const Input = Union{AbstractFloat,AbstractArray{<:AbstractFloat}}

"Return the floating-point arrays and numbers in `value` in order, or the matching parts of its `gradient`."
leaves(value::Input, gradient = value) = Any[gradient === nothing ? zero(value) : gradient]
function leaves(value, gradient = value)
    is_list = value isa Union{Tuple,Array} && !(value isa Array{<:Number})
    is_list || (isstructtype(typeof(value)) && !(value isa Union{AbstractArray,AbstractDict,Module,Type})) || return []
    part(whole, key) = whole === nothing ? nothing : is_list ? whole[key] : getfield(whole, key)
    keys = is_list ? eachindex(value) : fieldnames(typeof(value))
    return reduce(vcat, (leaves(part(value, key), part(gradient, key)) for key in keys); init = [])
end

flat(parts) = reduce(vcat, (part isa Number ? [part] : vec(Array(part)) for part in parts))

"Rebuild `value` with its leaves read from the vector `x`. `at` counts the elements read so far."
rebuild(value::AbstractFloat, x, at) = x[at[]+=1]
rebuild(value::AbstractArray{<:AbstractFloat}, x, at) = reshape(x[at[]+1:(at[]+=length(value))], size(value))
rebuild(value::Union{Tuple,NamedTuple}, x, at) = map(part -> rebuild(part, x, at), value)
function rebuild(value, x, at)
    isempty(leaves(value)) && return value
    value isa Array && return map(part -> rebuild(part, x, at), value)
    return typeof(value).name.wrapper((rebuild(getfield(value, key), x, at) for key in fieldnames(typeof(value)))...)
end

function workload_function(state)
    state.make === nothing || return state.make
    haskey(state.request, "seed") && Random.seed!(state.request["seed"])
    return state.make = load_file(state.request["target"])
end

"Check the swept argument. Julia cannot look up a keyword's default, so a sweep has to name its sizes."
function default_size(state; argument, is_needed)
    make = workload_function(state)
    any(method -> Symbol(argument) in Base.kwarg_decl(method), Base.invokelatest(methods, make)) ||
        throw(Backspan.Refusal("$make has no keyword argument named '$argument'."))
    is_needed && throw(Backspan.Refusal("A sweep of Julia code needs its sizes, as in $argument=64..4096."))
    return nothing
end

function load(state; keywords)
    make = workload_function(state)
    haskey(state.request, "seed") && Random.seed!(state.request["seed"])
    state.f, state.args = make_workload(make; (Symbol(name) => size for (name, size) in keywords)...)
    state.keywords = keywords
    return Base.invokelatest(describe_problem, state, chosen_pullback())
end

function describe_problem(state, pullback)
    inputs, state.runs, state.call_s = leaves(state.args), Dict(), Dict()
    isempty(inputs) && throw(Backspan.Refusal("The workload has no floating-point argument to differentiate by."))
    state.outputs = length(Backspan.cotangent(state.f(state.args...)))
    bits = min(minimum(input -> 8sizeof(eltype(input)), inputs), 64)
    state.tolerance = TOLERANCES[bits]
    problem = (;
        inputs = sum(input -> length(input isa Number ? input : parent(input)), inputs), state.outputs, dtype = "float$bits", state.tolerance,
        hardware = Sys.cpu_info()[1].model, environment = Backspan.environment(pullback),
    )
    return (; order = ["primal", "reverse", "forward"], problem, warnings = String[])
end

function list_methods(state; strategy, ready)
    if strategy == "forward"
        inputs = leaves(state.args)
        if (at = findfirst(input -> !(input isa Union{Number,Array}), inputs)) !== nothing
            throw(MeasurementError("error", "An argument is a $(nameof(typeof(inputs[at]))), and only plain arrays are rebuilt for it."))
        end
        Base.locate_package(FORWARD_DIFF) === nothing && throw(MeasurementError("error", Backspan.missing_package("ForwardDiff")))
        Base.require(FORWARD_DIFF)
    end
    return [(plan = (name = strategy,), label = strategy)]
end

"Return a function of no arguments that runs the strategy. `jacobian` turns its result into a matrix."
function build(name, f, args, outputs)
    name == "primal" && return () -> f(args...)
    if name == "forward"
        ForwardDiff, x = Base.require(FORWARD_DIFF), flat(leaves(args))
        derivative = f(args...) isa Real ? ForwardDiff.gradient : ForwardDiff.jacobian
        return () -> Base.invokelatest(derivative, x -> f(rebuild(args, x, Ref(0))...), x)
    end
    pullback, weights = chosen_pullback(), Backspan.cotangent(f(args...))
    (name == "weighted" || weights isa Real) && return () -> [last(pullback(f, args...))(weights)]
    row(at) = setindex!(zero(weights), 1, at)
    return () -> map(last(pullback(f, args...)) ∘ row, 1:outputs)
end

function jacobian(state, name)
    result = seeded(runner(state, name))
    name == "forward" && return Float64.(reshape(result, state.outputs, :))
    return Float64.(permutedims(reduce(hcat, [flat(leaves(state.args, row)) for row in result])))
end

seeded(run) = (Random.seed!(0); Base.invokelatest(run))
runner(state, name) = get!(() -> build(name, state.f, state.args, state.outputs), state.runs, name)

function prepare(state; plan, call_limit_s, memory_limit_bytes)
    name, inputs = plan["name"], sum(length, leaves(state.args))
    passes = name == "forward" ? cld(inputs, CHUNK) : name == "reverse" ? state.outputs : 1
    # Each pass takes at least as long as the function alone, which gives a lower bound.
    if (least_s = passes * get(state.call_s, "primal", 0.0)) > call_limit_s && passes > 1
        throw(MeasurementError("time", "Its $passes passes would take at least $(round(Int, least_s)) s, over its share of the budget."))
    end
    run = runner(state, name)
    first_s = @elapsed try
        seeded(run)
    catch error
        name == "forward" && error isa MethodError && any(one -> occursin("Dual", string(typeof(one))), error.args) || rethrow()
        throw(MeasurementError("error", "The code does not take ForwardDiff's dual numbers. Give its fields and arguments types that are parameters, not `Float64` or `Float32`."))
    end
    timed = @timed seeded(run)
    state.call_s[name] = timed.time
    # This is measured now, so that the first turn takes no longer than the others.
    own_gc_s(state, name, timed.time, timed.bytes)
    times = passes == 1 ? "once" : "$passes times"
    method = Dict(
        "primal" => "the function alone",
        "reverse" => "$(nameof(Backspan.ad_package(chosen_pullback())))'s pullback, called $times",
        "forward" => "ForwardDiff, $times through the function with up to $CHUNK inputs each",
    )[name]
    notes = ["It allocates $(Base.format_bytes(timed.bytes))."]
    return (; plan, method, call_s = timed.time, compile_s = max(first_s - timed.time, 0), notes)
end

function check(state; plan, reverse = nothing)
    reverse === nothing && throw(MeasurementError("error", "Reverse mode was skipped."))
    expected = jacobian(state, "reverse")
    found = plan == reverse ? expected : jacobian(state, plan["name"])
    scale = maximum(abs, expected)
    error = maximum(abs, found - expected) / (iszero(scale) ? 1 : scale)
    notes = isfinite(error) ? String[] : ["The derivative is not finite."]
    warnings = iszero(scale) ? ["Reverse mode's result is all zeros. Does the function use its arguments?"] : String[]
    return (; max_error = Backspan.finite(error), agrees = isfinite(error) ? error <= state.tolerance : nothing, notes, warnings)
end

repeat_calls(run, count) = Base.invokelatest(Backspan.calls, run, (), count)

"Return the time of garbage collection for each call, while only this strategy runs. It is measured once for a size."
function own_gc_s(state, name, call_s, bytes)
    bytes == 0 && return 0.0
    return get!(state.gc_s, (state.keywords, name)) do
        run, count = runner(state, name), Backspan.batch_size(max(call_s, 1e-9))
        rounds = call_s < Backspan.STEP_S ? 3 : 1
        repeat_calls(run, 0)
        Backspan.steady_times(() -> repeat_calls(run, count), rounds; warmup = Int(rounds > 1)).gc_s / count
    end
end

"A turn is too short to collect its own garbage, and collects that of other strategies. So it is charged `own_gc_s`."
function turn(state; plan)
    name = plan["name"]
    run = runner(state, name)
    working_s(count) = (taken = @timed repeat_calls(run, count); taken.time - taken.gctime)
    # Warm up: the first call compiles the loop, and fills the caches.
    call_s = get(state.call_s, name, 0.0)
    call_s < TURN_S && (working_s(1); call_s = max(working_s(1), 1e-9))
    working_s(0)
    count = clamp(round(Int, TURN_S / call_s), 1, 1_000_000)
    timed = @timed repeat_calls(run, count)
    return 1e6 * ((timed.time - timed.gctime) / count + own_gc_s(state, name, timed.time / count, timed.bytes))
end

peak(state; plan) = nothing
sweep_plans(state) = [(name = "primal",), (name = "weighted",)]

const COMMANDS = Dict(
    "default_size" => default_size, "load" => load, "methods" => list_methods, "prepare" => prepare,
    "check" => check, "turn" => turn, "peak" => peak, "sweep_plans" => sweep_plans,
    "flush" => _ -> flush_output(),
)

function main(folder, commands_fd, replies_fd)
    state, out = BenchState(TOML.parsefile(joinpath(folder, "request.toml"))), fdio(parse(Int, replies_fd))
    for line in eachline(fdio(parse(Int, commands_fd)))
        command, arguments = only(TOML.parse(line))
        reply = try
            (result = Base.invokelatest(COMMANDS[command], state; (Symbol(key) => one for (key, one) in arguments)...),)
        catch error
            (error = error_reply(error, catch_backtrace()),)
        end
        println(out, Backspan.json(reply))
        flush(out)
    end
end

error_reply(error::MeasurementError, _) = [error.cause, error.reason]
function error_reply(error, backtrace)
    (; is_refusal, message, trace) = explain_error(error, backtrace)
    return is_refusal ? ["input", message] : ["error", "It raised $(rstrip(first(message, 300), '.')).", trace]
end

end

BackspanBench.main(ARGS...)
# The driver has gone. Exit directly, because a normal exit would run the `atexit` hooks of the user's file.
ccall(:_exit, Cvoid, (Cint,), 0)
