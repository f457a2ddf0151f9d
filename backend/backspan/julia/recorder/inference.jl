# Asks Julia's inference what hides the types in the user's differentiated functions. Each answer is an obstacle.

"A method's lowered statements, which are what Zygote differentiates, with their lines and their inferred types."
struct Inferred
    method::Method
    code::Vector{Any}
    lines::Vector{Int}
    typed::Core.CodeInfo
end

function Inferred(one::Differentiated)
    typed = first(only(Base.code_typed_by_type(one.signature; optimize = false, debuginfo = :source)))
    # Inference drops a branch whose condition is constant, but Zygote does not.
    lowered = isdefined(one.method, :generator) ? typed : Base.uncompressed_ast(one.method)
    lines = accumulate((before, at) -> something(line_of(lowered, at), before), eachindex(lowered.code); init = Int(one.method.line))
    return Inferred(one.method, lowered.code, lines, typed)
end

"Return a statement's line in its own function, also if a macro wrote it, or `nothing`."
function line_of(code, at)
    @static if VERSION >= v"1.12-"
        places = Base.IRShow.buildLineInfoNode(code.debuginfo, nothing, at)
        return isempty(places) || first(places).line <= 0 ? nothing : Int(first(places).line)
    else
        index, line = code.codelocs[at], nothing
        while index > 0
            index, line = code.linetable[index].inlined_at, Int(code.linetable[index].line)
        end
        return line
    end
end

"Return what inference knows of a value: its type, or the constant itself in a `Core.Const`."
function known_of(inferred, value)
    value isa Core.SSAValue && return inferred.typed.ssavaluetypes[value.id]
    value isa Core.SlotNumber && return inferred.typed.slottypes[value.id]
    value isa GlobalRef && return is_constant(value) ? Core.Const(getglobal(value.mod, value.name)) : Any
    return Core.Const(value isa QuoteNode ? value.value : value)
end
type_of(inferred, value) = Core.Compiler.widenconst(known_of(inferred, value))
constant_of(inferred, value) = (known = known_of(inferred, value); known isa Core.Const ? known.val : nothing)

is_constant(name::GlobalRef) = isdefined(name.mod, name.name) && isconst(name.mod, name.name)
is_variable(name::GlobalRef) = isdefined(name.mod, name.name) && !isconst(name.mod, name.name)
right_side(statement) = Meta.isexpr(statement, :(=)) ? statement.args[2] : statement

"Return the function and the arguments of a statement that is a call, or else an empty list."
call_in(statement) = Meta.isexpr(right_side(statement), :call) ? right_side(statement).args : []
source_of(inferred, value) = value isa Core.SSAValue ? inferred.code[value.id] : value

"Return the object and the name of a statement that reads a field, or `nothing`."
function field_read(inferred, statement)
    call = call_in(statement)
    length(call) == 3 && constant_of(inferred, call[1]) in (getproperty, getfield) || return nothing
    name = constant_of(inferred, call[3])
    return name isa Symbol ? (; object = call[2], name) : nothing
end

"""
List the obstacles in all the functions on the tape.

Each has a `kind`, the `name` and `type` of the thing at fault, and the `file` and `line` to change. `used_line` is where
the differentiated function meets it, and `more_lines` has a function's further branches. `reach` has the spans of code that run as often, and so suffer from it.
"""
function find_obstacles(tape)
    inferred = IdDict(one => Inferred(one) for one in tape)
    roots = (pathof(Base.moduleroot(one.method.module)) for one in tape)
    files = related_files([[source_path(one.method.file) for one in tape]; filter(!isnothing, collect(roots))])
    trees = [file => parsed(file) for file in files if is_user_file(file)]
    found = []
    for one in tape, obstacle in obstacles_in(inferred[one], one.calls, one.untyped_calls, trees)
        own = span_of(inferred[one], get(obstacle, :lines, inferred[one].lines))
        reach = [own; [span_of(inferred[caller], inferred[caller].lines) for caller in busy_callers(one)]]
        file, line = something(get(obstacle, :place, nothing), (own.file, obstacle.line))
        push!(found, (;
            obstacle.kind, name = string(get(obstacle, :name, "")), type = first(string(get(obstacle, :type, "")), 200),
            file, line, used_line = obstacle.line, more_lines = get(obstacle, :more_lines, Int[]), one.calls,
            pullbacks = get(obstacle, :pullbacks, one.pullbacks), reach,
        ))
    end
    return sort!(found; by = one -> (one.file, one.line, one.kind))
end

span_of(inferred, lines) = (;
    file = source_path(inferred.method.file), function_line = Int(inferred.method.line),
    first = lines === inferred.lines ? Int(inferred.method.line) : minimum(lines), last = maximum(lines),
)

"Return the functions above this one that do something for each of its calls, as a mapped closure or a loop does."
function busy_callers(one)
    found = [one]
    for callee in found, caller in callee.callers
        caller.pullbacks >= one.calls > 1 && !(caller in found) && push!(found, caller)
    end
    return found[2:end]
end

function obstacles_in(inferred, calls, untyped_calls, trees)
    flow, found = control_flow(inferred), Any[abstract_fields(inferred, trees)...]
    for (at, statement) in enumerate(inferred.code)
        # A statement that only prepares an error costs nothing.
        leads_to_error(inferred, at) && continue
        for obstacle in (globals(inferred, statement, trees)..., boxes(inferred, statement, trees)..., lookups(inferred, statement)...)
            push!(found, (; obstacle..., line = inferred.lines[at]))
        end
    end
    # Beside a loop, what is read outside it runs once for each call and not for each round.
    loops = [loop.lines for loop in flow if loop.kind == "loop"]
    is_outside(one) = !isempty(loops) && !any(lines -> one.line in lines, loops)
    found = Any[flow; filter(!is_outside, found); [(; one..., pullbacks = calls) for one in found if is_outside(one)]]
    for (signature, count) in untyped_calls
        at = findfirst(statement -> any(f -> type_of(inferred, f) === signature.parameters[1], first(call_in(statement), 1)), inferred.code)
        # A loop or a destructuring iterates, and is reported as such.
        name = at === nothing ? :iterate : method_of(signature).name
        name in (:iterate, :indexed_iterate) || push!(found, (; kind = "package_call", name, line = inferred.lines[at], pullbacks = count))
    end
    return unique(one -> (one.kind, get(one, :name, one.line)), found)
end

function leads_to_error(inferred, from)
    for at in from:length(inferred.code)
        inferred.code[at] isa Union{Core.GotoNode,Core.GotoIfNot,Core.ReturnNode} && return false
        isempty(call_in(inferred.code[at])) || type_of(inferred, Core.SSAValue(at)) === Union{} && return true
    end
    return false
end

"Zygote gives up the type of a function's pullback if the function has any branch. Report its loops, or its first branch."
function control_flow(inferred)
    code, lines = inferred.code, inferred.lines
    loops = [statement.label:at for (at, statement) in enumerate(code) if statement isa Core.GotoNode && statement.label <= at]
    outermost = filter(loop -> !any(other -> other != loop && issubset(loop, other), loops), loops)
    isempty(loops) || return Any[(; kind = "loop", line = minimum(lines[loop]), lines = lines[loop]) for loop in outermost]
    # Julia adds a branch to each read of a boxed variable, and the box is the thing to change.
    is_of_box(test) = any(f -> constant_of(inferred, f) === isdefined, first(call_in(source_of(inferred, test.cond)), 1))
    branches = unique(lines[at] for (at, test) in enumerate(code) if test isa Core.GotoIfNot && !is_of_box(test))
    isempty(branches) && return []
    inferred.method.sig isa Type{<:Tuple{typeof(Core.kwcall),Vararg}} && return Any[(; kind = "keywords", name = inferred.method.name, line = Int(inferred.method.line))]
    return Any[(; kind = "branch", line = branches[1], more_lines = branches[2:end])]
end

function globals(inferred, statement, trees)
    value, read = right_side(statement), field_read(inferred, statement)
    parts = value isa Expr ? value.args : value isa Core.ReturnNode ? [value.val] : value isa Core.GotoIfNot ? [value.cond] : [value]
    names = GlobalRef[part for part in parts if part isa GlobalRef]
    if read !== nothing && (owner = constant_of(inferred, read.object)) isa Module
        push!(names, GlobalRef(owner, read.name))
    end
    return map(filter(is_variable, names)) do name
        place = first_place(code -> global_lines(code, nameof(name.mod), name.name), trees, inferred)
        return (; kind = "global", name.name, type = typeof(getglobal(name.mod, name.name)), place)
    end
end

"Report each struct once, with all the fields of an abstract type that this function reads."
function abstract_fields(inferred, trees)
    reads = []
    for (at, statement) in enumerate(inferred.code)
        (read = field_read(inferred, statement)) === nothing && continue
        owner = type_of(inferred, read.object)
        isconcretetype(owner) && owner !== Core.Box && hasfield(owner, read.name) && !leads_to_error(inferred, at) || continue
        type = fieldtype(owner, read.name)
        isconcretetype(type) || push!(reads, (; owner, read.name, type, line = inferred.lines[at]))
    end
    return map(unique(read.owner for read in reads)) do owner
        own = sort!(unique(read -> read.name, filter(read -> read.owner === owner, reads)); by = read -> Base.fieldindex(owner, read.name))
        place = first_place(code -> field_lines(code, nameof(owner), own[1].name), trees, inferred)
        return (; kind = "field", name = join(("$(read.name)::$(read.type)" for read in own), ", "), type = nameof(owner), own[1].line, place)
    end
end

"Find a captured variable that Julia keeps in a box, in the closure that reads it or in the function that makes it."
function boxes(inferred, statement, trees)
    read, call = field_read(inferred, statement), call_in(statement)
    owner = read === nothing ? Any : type_of(inferred, read.object)
    name = if isconcretetype(owner) && hasfield(owner, read.name) && fieldtype(owner, read.name) === Core.Box
        read.name
    elseif Meta.isexpr(statement, :(=)) && !isempty(call) && constant_of(inferred, call[1]) === Core.Box
        inferred.typed.slotnames[statement.args[1].id]
    else
        return []
    end
    file = source_path(inferred.method.file)
    lines = assignment_lines(parsed(file), inferred.method.line, name)
    return [(; kind = "box", name, place = isempty(lines) ? nothing : (file, last(lines)))]
end

"Find an element that is read from a container of an abstract type, and a name that is reached through its module."
function lookups(inferred, statement)
    call, read = call_in(statement), field_read(inferred, statement)
    if length(call) >= 2 && constant_of(inferred, call[1]) in (getindex, iterate, get)
        type = type_of(inferred, call[2])
        isconcretetype(type) && type <: Union{AbstractArray,AbstractDict,Ref} || return []
        return isconcretetype(type <: AbstractDict ? valtype(type) : eltype(type)) ? [] : [(; kind = "container", name = type)]
    end
    read === nothing && return []
    owner = constant_of(inferred, read.object)
    # Julia resolves some paths when it defines the method. Only the others are left in the code as reads.
    is_last_dot = owner isa Module && is_constant(GlobalRef(owner, read.name)) && !(getglobal(owner, read.name) isa Module)
    return is_last_dot ? [(; kind = "module_path", read.name, type = owner)] : []
end

"Return the file and the line of the first match of `find`, preferring the function's own file, or `nothing`."
function first_place(find, trees, inferred)
    own = source_path(inferred.method.file)
    for (file, code) in sort(trees; by = tree -> tree.first != own)
        lines = find(code)
        isempty(lines) || return (file, first(lines))
    end
    return nothing
end
