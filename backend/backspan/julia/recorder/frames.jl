# Describes a sampled frame: its file, the rule that holds it, and the method that it differentiates.

function describe(frame, rules)
    file = frame.from_c ? basename(string(frame.file)) : source_path(frame.file)
    in_file = frame.from_c ? [] : get!(() -> rules_in(file), rules, file)
    at = findfirst(rule -> frame.line in rule.first, in_file)
    rule = at === nothing ? nothing : in_file[at].second
    return (; name = string(frame.func), file, frame.line, is_c = frame.from_c, rule, owner = differentiated_method(frame))
end

"""
Return the method that a frame of Zygote's generated code differentiates, or `nothing` for any other frame. The method
is found from the frame's signature, which works even where Julia has lost the line numbers.
"""
function differentiated_method(frame)
    instance = frame.linfo isa Core.CodeInstance ? frame.linfo.def : frame.linfo
    instance isa Core.MethodInstance && endswith(string(frame.file), "interface2.jl") || return nothing
    method = try
        types = instance.specTypes.parameters
        which(frame.func === :_pullback ? Tuple{types[3:end]...} : types[1].parameters[1])
    catch
        # The signature has another form, or matches no single method. The frame then keeps its own name.
        return nothing
    end
    return (; name = string(method.name), file = source_path(method.file), method.line, is_c = false)
end

"Return the line range and name of each `rrule` and `@adjoint` in a file. An inlined frame has no signature to name it."
function rules_in(file)
    found = Pair{UnitRange{Int},String}[]
    function visit(code)
        code isa Expr || return
        name = rule_name(code)
        name === nothing ? foreach(visit, code.args) : push!(found, range(extrema(lines_in(code); init = (typemax(Int), 0))...) => name)
    end
    visit(parsed(file))
    return found
end

function rule_name(code)
    is_adjoint = code.head === :macrocall && occursin(r"@_?adjoint", string(code.args[1]))
    definition = is_adjoint ? code.args[end] : code
    Meta.isexpr(definition, (:function, :(=))) || return nothing
    call = definition.args[1]
    while Meta.isexpr(call, :where)
        call = call.args[1]
    end
    Meta.isexpr(call, :call) && (is_adjoint || bare_name(call.args[1]) == "rrule") || return nothing
    words = [word for word in call.args[2-is_adjoint:end] if !Meta.isexpr(word, :parameters) && !occursin("RuleConfig", string(word))]
    isempty(words) && return nothing
    name = bare_name(words[1])
    inner = name == "broadcasted" ? findnext(word -> occursin("typeof(", string(word)), words, 2) : nothing
    name *= inner === nothing ? "" : " " * bare_name(words[inner])
    return occursin('$', name) ? nothing : is_adjoint ? "@adjoint $name" : "rrule($name)"
end

"Return the bare name in `Base.sum`, `::typeof(sum)`, `::Type{<:Array}` or `layer::Dense{T}`."
function bare_name(word)
    word isa QuoteNode && return bare_name(word.value)
    word isa Expr && word.head !== :$ || return string(word)
    return bare_name(word.head === :curly && word.args[1] !== :Type ? word.args[1] : word.args[end])
end
