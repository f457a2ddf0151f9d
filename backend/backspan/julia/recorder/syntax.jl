# Finds in the user's text the lines that Julia does not record: those of a global, a field and an assignment.

"Call `visit(code, line)` on each expression in `code`, and go into those for which it returns true."
function walk_syntax(visit, code, line = 0)
    code isa Expr && visit(code, line) || return
    for part in code.args
        part isa LineNumberNode ? (line = part.line) : walk_syntax(visit, part, line)
    end
end

function lines_in(code)
    code isa LineNumberNode && return [code.line]
    return code isa Expr ? reduce(vcat, map(lines_in, code.args); init = Int[]) : Int[]
end

function included_paths(code)
    paths = String[]
    walk_syntax(code) do part, _
        Meta.isexpr(part, :call, 2) && part.args[1] === :include && part.args[2] isa String && push!(paths, part.args[2])
        return true
    end
    return paths
end

"Return whether `target`, the left side of an assignment or the declaration of a field, binds `name`."
function binds(target, name)
    Meta.isexpr(target, (:tuple, :parameters)) && return any(part -> binds(part, name), target.args)
    return Meta.isexpr(target, (:(::), :(=), :const)) ? binds(target.args[1], name) : target === name
end

assigns(code, name) = code.head in (:(=), :+=, :-=, :*=, :/=, :^=) && binds(code.args[1], name)

"Return the lines at the top level of the module named `owner` that assign the global `name`."
function global_lines(code, owner, name)
    found = Int[]
    walk_syntax(code) do part, line
        assigns(part, name) && push!(found, line)
        part.head === :module && return owner !== :Main && (part.args[2] === owner || occursin("module $owner", string(part)))
        return part.head in (:toplevel, :block, :if, :elseif, :global, :macrocall)
    end
    return found
end

"Return the lines that declare the field `name` of a struct named `owner`."
function field_lines(code, owner, name)
    found = Int[]
    walk_syntax(code) do part, _
        part.head === :struct || return true
        header, line = part.args[2], 0
        while header isa Expr
            header = header.args[1]
        end
        for field in (header === owner ? part.args[3].args : [])
            field isa LineNumberNode ? (line = field.line) : binds(field, name) && push!(found, line)
        end
        return false
    end
    return found
end

"Return the lines that assign the variable `name` in the outermost definition that holds the line `near`."
function assignment_lines(code, near, name)
    found = Int[]
    walk_syntax(code) do part, line
        part.head in (:toplevel, :module, :block) && return true
        first, last = extrema([line; lines_in(part)])
        first <= near <= last && walk_syntax((inner, at) -> (assigns(inner, name) && push!(found, at); true), part, line)
        return false
    end
    return found
end
