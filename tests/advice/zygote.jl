# The Julia APIs that advice names agree with the code that they replace. tests/julia/test_zygote.py runs this file.
using LinearAlgebra: diagind
using Zygote

const CRC = Zygote.ChainRulesCore

function by_index(h)
    acc = zero(eltype(h))
    for i in 1:size(h, 1)
        acc += h[i, i]
    end
    return acc
end

agree(f, g, x) = @assert Zygote.gradient(f, x)[1] ≈ Zygote.gradient(g, x)[1]

bump(x) = exp(-x^2)
with_rule(x) = sum(x)
CRC.rrule(::typeof(with_rule), x) = sum(x), dy -> (CRC.NoTangent(), fill(dy, size(x)))

h = rand(Float32, 3, 3)
agree(by_index, h -> sum(h[diagind(h)]), h)
agree(h -> sum(foldl(+, eachcol(h); init = zeros(Float32, 3))), sum, h)
agree(h -> sum(map(sum, eachcol(h))), sum, h)
agree(h -> sum(view(h, :, 1)), h -> sum(h[:, 1]), h)
agree(h -> sum(Zygote.forwarddiff(x -> bump.(x), h)), h -> sum(exp.(-h .^ 2)), h)
agree(with_rule, sum, h)

using Zygote.ChainRulesCore: ignore_derivatives

soften(t) = t > 0.5 ? t * t : t
agree(h -> sum(map(t -> t * ifelse(t > 0.5, t, one(t)), h)), h -> sum(map(soften, h)), h)
agree(h -> sum(map(t -> min(max(t, 0.2), 0.8), h)), h -> sum(map(t -> clamp(t, 0.2, 0.8), h)), h)
agree(h -> sum(abs2, h), h -> sum(t -> t * t, h), h)
agree(h -> sum(h) * Zygote.ChainRulesCore.ignore_derivatives(() -> h[1]), h -> sum(h) * ignore_derivatives(() -> h[1]), h)

const GAIN = Ref(2.0)
agree(h -> GAIN[] * sum(h), h -> 2 * sum(h), h)
@assert !any(isconcretetype, (Function, Vector, AbstractVector{Float64}))

function buffered(h)
    parts = Zygote.Buffer(h, length(h[:, 1]), 3)
    for t in 1:3
        parts[:, t] = t * h[:, t]
    end
    return sum(abs2, vec(copy(parts)))
end
agree(buffered, h -> sum(abs2, vcat(h[:, 1], 2 * h[:, 2], 3 * h[:, 3])), h)
agree(buffered, h -> sum(abs2, hcat(h[:, 1], cat(2 * h[:, 2], 3 * h[:, 3]; dims = 2))), h)
agree(buffered, h -> sum(abs2, reduce(vcat, map(t -> t * h[:, t], 1:3))), h)
