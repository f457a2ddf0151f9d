# Reduces a gradient to the few numbers by which two runs are compared.

"Reduce each array or number among the arguments, and its gradient, to a few sums by which two runs are compared."
function fingerprints(args, gradients)
    found = NamedTuple[]
    function visit(name, value, gradient)
        gradient === nothing && return
        if value isa Union{AbstractFloat,AbstractArray{<:AbstractFloat}}
            isempty(value) && return
            sums = signed_sums(gradient, 16)
            push!(found, (;
                name, shape = collect(size(value)), bits = min(8sizeof(eltype(value)), 64),
                value = something.(finite.([norm(value); signed_sums(value, 2)]), 0.0),
                norm = finite(norm(gradient)), sums = something.(finite.(sums), 0.0),
            ))
        elseif gradient isa Union{Tuple,NamedTuple,AbstractArray,AbstractDict} && !(value isa AbstractArray{<:Number})
            for (key, part) in pairs(gradient)
                visit("$name.$key", gradient isa NamedTuple ? getfield(value, key) : value[key], part)
            end
        end
    end
    foreach(at -> visit("argument $at", args[at], gradients[at]), gradients === nothing ? () : eachindex(args))
    return found
end

numbers(x) = x isa Number ? [Float64(real(x))] : vec(Float64.(real.(Array(x))))
norm(x) = sqrt(sum(abs2, numbers(x)))
finite(x) = isfinite(x) ? x : nothing

function signed_sums(x, count)
    sums = zeros(count)
    for (index, value) in enumerate(numbers(x)), bit in 1:count
        sums[bit] += isodd(hash_index(index) >> (bit - 1)) ? value : -value
    end
    return sums
end

"Return 31 pseudo-random bits. Unlike `hash` and `rand`, it gives the same bits in every version of Julia."
function hash_index(index)
    for factor in (0x45D9F3B, 0x2C1B3C6D, 0x297A2D39)
        index = (index * factor) & 0x7FFFFFFF
        index ⊻= index >> 15
    end
    return index
end
