# Reads from a gradient's pullback which of the user's functions were differentiated, with what types, and how often.
#
# Zygote keeps a `Pullback{Signature,Contents}` for each call of a function that has no rule. It holds a tuple with an
# entry for each statement. For a statement after a branch, the entry is a vector of as many pullbacks as the statement ran.

"What the tape says of one signature of a user's method."
mutable struct Differentiated
    signature::Type
    method::Method
    calls::Int
    # The pullbacks that all those calls kept. If the types are unknown, each costs a few dynamic calls.
    pullbacks::Int
    # The entries whose statements ran.
    ran::BitSet
    callers::Set{Differentiated}
    # Its calls into packages that led to pullbacks of no known type, and the number of those pullbacks.
    untyped_calls::IdDict{Type,Int}
end

is_pullback(type::DataType) = type.name.name === :Pullback && length(type.parameters) == 2

function method_of(@nospecialize(signature))
    try
        return which(signature)
    catch
        # It is a built-in function, which has no method.
        return nothing
    end
end

is_users(method) = method !== nothing && is_user_file(source_path(method.file))

"What the walk needs to know of a type. A tape has millions of values, and looking at their huge types is slow."
struct Layout
    may_hold_pullback::Bool
    # These describe a pullback. `signature` is `nothing` for any other value.
    signature::Any
    is_untyped::Bool
    differentiated::Union{Differentiated,Nothing}
end

"Return a `Differentiated` for each signature of the user's on the tape."
function read_tape(@nospecialize(back))
    layouts, known, seen = Dict{Ptr{Cvoid},Layout}(), IdDict{Any,Any}(), IdDict{Any,Nothing}()
    # Each item is a value, the user's function that it belongs to, and that function's call which led to it.
    items = Any[back, nothing, nothing]
    while !isempty(items)
        call, owner, value = pop!(items), pop!(items)::Union{Differentiated,Nothing}, pop!(items)
        address = ccall(:jl_value_ptr, Ptr{Cvoid}, (Any,), typeof(value))
        haskey(layouts, address) || (layouts[address] = layout_of(value, known))
        layout = layouts[address]
        layout.may_hold_pullback || continue
        if layout.differentiated !== nothing
            note_call!(layout.differentiated, owner, getfield(value, 1), layout.is_untyped)
            owner, call = layout.differentiated, nothing
        elseif layout.signature !== nothing && owner !== nothing
            call === nothing && (call = layout.signature)
            layout.is_untyped && count_untyped!(owner, call, getfield(value, 1))
        end
        if ismutable(value)
            haskey(seen, value) ? continue : (seen[value] = nothing)
        end
        push_parts!(items, value, owner, call)
    end
    return Differentiated[found for found in values(known) if found !== nothing]
end

function layout_of(@nospecialize(value), known)
    type = typeof(value)
    is_pullback(type) || return Layout(may_hold_pullback(type), nothing, false, nothing)
    signature, contents = type.parameters
    haskey(known, signature) || (known[signature] = differentiated(signature))
    return Layout(true, signature, contents === Any, known[signature])
end

function may_hold_pullback(@nospecialize(type))
    type <: Union{Number,Symbol,AbstractString,Type,Module,Task,Method,GlobalRef,AbstractArray{<:Number}} && return false
    return type <: Array || fieldcount(type) > 0
end

pullbacks_in(@nospecialize(entry), has_branches::Bool) = has_branches && entry isa Vector{Any} ? length(entry) : 1

function count_untyped!(owner::Differentiated, @nospecialize(call), @nospecialize(contents))
    count = get(owner.untyped_calls, call, 0)
    for at in 1:nfields(contents)
        count += pullbacks_in(getfield(contents, at), true)
    end
    owner.untyped_calls[call] = count
end

function differentiated(@nospecialize(signature))
    method = method_of(signature)
    return is_users(method) ? Differentiated(signature, method, 0, 0, BitSet(), Set(), IdDict()) : nothing
end

function note_call!(found::Differentiated, caller, @nospecialize(contents), has_branches::Bool)
    found.calls += 1
    caller === nothing || push!(found.callers, caller)
    for at in 1:nfields(contents)
        count = pullbacks_in(getfield(contents, at), has_branches)
        found.pullbacks += count
        count > 0 && push!(found.ran, at)
    end
end

function push_parts!(items::Vector{Any}, @nospecialize(value), @nospecialize(owner), @nospecialize(call))
    parts = value isa Array ? elements(value)::Vector{Any} : nothing
    for at in 1:(parts === nothing ? nfields(value) : length(parts))
        (parts === nothing ? isdefined(value, at) : isassigned(parts, at)) || continue
        push!(items, parts === nothing ? getfield(value, at) : parts[at])
        push!(items, owner)
        push!(items, call)
    end
end

elements(array::Vector{Any}) = array
elements(array::Array) = Any[array[at] for at in eachindex(array) if isassigned(array, at)]

"""
Return the lines that never ran, each with the first line of its function.

Julia labels some of the code that Zygote generates with whichever line comes before it, so samples name such lines too.
"""
function unreached_lines(tape, package)
    ran, listed = Set{Tuple{String,Int}}(), Dict{Tuple{String,Int},Int}()
    for one in tape, (at, place) in enumerate(package.stacklines(one.signature))
        place === nothing && continue
        key = source_path(place.file), Int(place.line)
        at in one.ran ? push!(ran, key) : key[1] == source_path(one.method.file) && (listed[key] = one.method.line)
    end
    return [(; file, line, function_line) for ((file, line), function_line) in sort!(collect(listed)) if !((file, line) in ran)]
end
