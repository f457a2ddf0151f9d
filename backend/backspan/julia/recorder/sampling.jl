# Samples the gradient with Julia's profiler.

# The usual sampling interval. Julia stops the thread to unwind its stack, for a third of a millisecond if it is deep.
const SAMPLE_S = 0.002
const MAX_SAMPLES = 10_000

sample_interval_s(total_s) = max(clamp(total_s / 1000, SAMPLE_S / 8, SAMPLE_S), total_s / MAX_SAMPLES)

"Run the gradients under Julia's profiler. Return this thread's samples, and the files that appear in them."
function sample(run!, marks, delay_s)
    size, delay = Profile.init()
    Profile.init(n = 400MAX_SAMPLES, delay = delay_s)
    Profile.clear()
    began, began_ns = cycles(), time_ns()
    data, is_full, ns_per_cycle = try
        Profile.@profile run!(marks)
        rate = (time_ns() - began_ns) / (cycles() - began)
        Profile.fetch(include_meta = true, limitwarn = false), Profile.is_buffer_full(), rate
    finally
        Profile.clear()
        Profile.init(; n = size, delay)
    end
    to_ns(cycle) = round(Int, signed(cycle - began) * ns_per_cycle)
    known, numbers, stacks = Profile.getdict(data), Dict{Any,Int}(), Dict{Vector{UInt},Int}()
    time_of, stack_of, elsewhere, start = Int[], Int[], 0, 1
    for stop in findall(at -> Profile.is_block_end(data, at), eachindex(data))
        pointers, start = data[start:stop-Profile.META_OFFSET_THREADID-1], stop + 1
        if data[stop-Profile.META_OFFSET_THREADID] == Threads.threadid()
            push!(time_of, to_ns(data[stop-Profile.META_OFFSET_CPUCYCLECLOCK]))
            push!(stack_of, get!(stacks, pointers, length(stacks)))
        elseif data[stop-Profile.META_OFFSET_SLEEPSTATE] == 1
            elsewhere += any(pointer -> any(frame -> !frame.from_c, known[pointer]), pointers)
        end
    end
    rules = Dict{String,Any}()
    number(frame) = get!(numbers, describe(frame, rules), length(numbers))
    numbered = Dict(pointer => map(number, known[pointer]) for pointer in unique(Iterators.flatten(keys(stacks))))
    listed = [reverse!([frame for pointer in pointers for frame in numbered[pointer]]) for pointers in in_order(stacks)]
    frames = in_order(numbers)
    files = unique(one.file for frame in frames for one in (frame, frame.owner) if one !== nothing && !one.is_c)
    sampled = (; frames, stacks = listed, time_ns = time_of, stack = stack_of, marks_ns = map(to_ns, marks), is_full, elsewhere)
    return sampled, collect(String, files)
end

in_order(numbers) = sort!(collect(keys(numbers)); by = key -> numbers[key])
