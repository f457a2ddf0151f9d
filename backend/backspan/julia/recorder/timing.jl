# Times the function and the two passes of its gradient, with no profiler.

# A step repeats the gradient for about this long, so that it gets enough samples and its share of garbage collection.
const STEP_S = 0.2
# Code that spends over this share of its time in garbage collection is timed for at least this long.
const NOTABLE_GC, COLLECTING_S = 0.02, 4.0
const MAX_GRADIENTS_PER_STEP = 10_000

"Return the cotangent to pull back. An array gets fixed, uneven weights, since all ones give a softmax no gradient."
cotangent(y::Real) = one(y)
cotangent(y::AbstractArray{<:Real}) = copyto!(similar(y, float(eltype(y))), [0.25 + hash_index(i) / 2^31 for i in 1:length(y)])
cotangent(y) = throw(Refusal("The function must return a real number or an array of them, not a $(typeof(y))."))

"Read the CPU's cycle counter, with which Julia's profiler stamps its samples."
@static if Sys.ARCH === :aarch64
    cycles() = Base.llvmcall("%c = call i64 asm sideeffect \"mrs \$0, cntvct_el0\", \"=r\"()\nret i64 %c", UInt64, Tuple{})
else
    cycles() = ccall("llvm.readcyclecounter", llvmcall, UInt64, ())
end

# The nanoseconds of garbage collection that have fallen into forward passes.
const FORWARD_GC_NS = Ref(UInt64(0))

# Compute one gradient. Three cycle counts go into `marks` after `at`: at the start, between the passes, and at the end.
@noinline function gradient!(marks, at, pullback::P, f::F, args, dy) where {P,F}
    collected_ns = Base.gc_time_ns()
    marks[at+1] = cycles()
    y, back = pullback(f, args...)
    marks[at+2] = cycles()
    FORWARD_GC_NS[] += Base.gc_time_ns() - collected_ns
    gradients = back(dy)
    marks[at+3] = cycles()
    return y, gradients
end

function gradients!(marks, pullback::P, f::F, args, dy) where {P,F}
    for at in 0:3:length(marks)-1
        Base.donotdelete(gradient!(marks, at, pullback, f, args, dy))
    end
end

function calls(f::F, args, count) where {F}
    for _ in 1:count
        Base.donotdelete(@noinline f(Base.compilerbarrier(:const, args)...))
    end
end

"Return the time of one call. It is the fastest of a few tries, because any try may compile or collect garbage."
function call_time_s(run)
    count, quickest_s, deadline = 1, Inf, time() + 10STEP_S
    for attempt in 1:8
        taken_s = @elapsed run(count)
        quickest_s = min(quickest_s, taken_s / count)
        attempt > 1 && time() > deadline && break
        count *= taken_s < STEP_S / 20 ? 4 : 1
    end
    return max(quickest_s, 1e-9)
end

batch_size(call_s) = clamp(round(Int, STEP_S / call_s), 1, MAX_GRADIENTS_PER_STEP)

"""
Call `run` for `rounds` steps after `warmup` calls. Return each step's time without garbage collection, the mean time of
that, and the mean of what `run` returned.

The heap is collected first, so all the garbage is this code's own. A collection falls on any one call, although all of
them made its garbage, so only its mean has a meaning. Full collections are costly and seconds apart, so where there is
much to collect, a step is the mean of several calls.
"""
function steady_times(run, rounds; warmup)
    GC.gc()
    foreach(_ -> run(), 1:warmup)
    round_of_steps() = [@timed(run()) for _ in 1:rounds]
    timed = round_of_steps()
    total(field) = sum(one -> getfield(one, field), timed; init = 0.0)
    while total(:time) < COLLECTING_S && total(:gctime) > NOTABLE_GC * total(:time)
        append!(timed, round_of_steps())
    end
    repeats = length(timed) ÷ max(rounds, 1)
    working_s = Float64[sum(one -> one.time - one.gctime, timed[at:rounds:end]) / repeats for at in 1:rounds]
    result = sum(one -> something(one.value, 0.0), timed; init = 0.0) / length(timed)
    return (; working_s, gc_s = total(:gctime) / length(timed), result)
end

"Run a batch of gradients, and return the forward pass's share of their time without garbage collection."
function forward_share(run!, marks)
    FORWARD_GC_NS[] = 0
    timed = @timed run!(marks)
    forward, backward = (sum(marks[edge+1:3:end] .- marks[edge:3:end]) for edge in 1:2)
    forward_s = timed.time * forward / (forward + backward) - FORWARD_GC_NS[] / 1e9
    return clamp(forward_s / (timed.time - timed.gctime), 0, 1)
end

"""
Time the gradient and then its function, for `rounds` steps each. Taking turns would make one collect the other's garbage.

The passes do collect each other's garbage. So the forward pass is charged what it takes when it runs alone, as far as
that leaves the backward pass its time without collection.
"""
function time_passes(run!, marks, call, forward, rounds; warmup)
    count, batch = batch_size(call_time_s(call)), length(marks) ÷ 3
    steps_s(times) = times.working_s .+ times.gc_s
    forward(1)
    both = steady_times(() -> forward_share(run!, marks), rounds; warmup)
    forward_s = sum(steps_s(steady_times(() -> forward(batch), rounds; warmup = min(warmup, 1))))
    share = min(forward_s / sum(steps_s(both)), 1 - (1 - both.result) * sum(both.working_s) / sum(steps_s(both)))
    return (;
        function_us = 1e6 / count * steps_s(steady_times(() -> call(count), rounds; warmup = min(warmup, 1))),
        forward_us = 1e6 / batch * share * steps_s(both),
        backward_us = 1e6 / batch * (1 - share) * steps_s(both),
        allocated_bytes = @allocated(run!(zeros(UInt64, 3))),
    )
end
