# The macro for the REPL.

const GRADIENT_FUNCTIONS = ("gradient", "withgradient", "pullback")

"""
    @profile_gradient path gradient(f, args...)

Profile the gradient of `f` by all of `args`, and write the run file `path`. A `do` block works too, and `f(args...)` is
short for the same. The arguments are computed once, outside the gradient. [`record`](@ref) has further options.
"""
macro profile_gradient(path, call)
    if Meta.isexpr(call, :do) && Meta.isexpr(call.args[1], :call)
        call = Expr(:call, call.args[1].args[1], call.args[2], call.args[1].args[2:end]...)
    end
    is_keyword(argument) = Meta.isexpr(argument, (:kw, :parameters))
    Meta.isexpr(call, :call) && !any(is_keyword, call.args) ||
        throw(Refusal("@profile_gradient takes a path, and a call with no keywords such as gradient(loss, w, b)."))
    is_short = !(bare_name(call.args[1]) in GRADIENT_FUNCTIONS && length(call.args) > 2)
    f, args... = is_short ? call.args : call.args[2:end]
    name = Meta.isexpr(f, (:->, :function)) ? "gradient" : string(f)
    outside = [first(string(Base.remove_linenums!(deepcopy(one))), 100) for one in args if is_short && has_call(one)]
    return :(record_call($(esc(path)), $(esc(f)), ($(map(esc, args)...),), $name, $is_short, $outside))
end

function has_call(code)
    code isa Expr || return false
    return code.head in (:call, :comprehension) || Meta.isexpr(code, :., 2) && Meta.isexpr(code.args[2], :tuple) || any(has_call, code.args)
end

"`outside` has the text of each argument that does work of its own, which a reader may take for a part of the gradient."
function record_call(path, f, args, name, is_short, outside)
    cure = "Put all that you differentiate into a function, as in @profile_gradient path gradient(x -> $name(model(x)), x)."
    if is_short && !isempty(outside) && !is_users(method_of(Base.signature_type(f, Base.typesof(args...))))
        throw(Refusal("Only `$name` would be differentiated, because `$(outside[1])` is computed first. $cure"))
    end
    warnings = ["`$text` was computed beforehand, and is no part of the gradient. $cure" for text in outside]
    foreach(warning -> @warn(warning, _module = nothing, _file = nothing), warnings)
    return record(path, f, args; name, warnings)
end
