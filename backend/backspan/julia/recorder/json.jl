# Writes JSON, which Julia's standard library does not.

json(value) = sprint(json, value)
json(io, ::Nothing) = print(io, "null")
json(io, value::Real) = print(io, isfinite(value) ? value : "null")
function json(io, text::AbstractString)
    print(io, '"')
    for char in text
        is_plain = isvalid(char) && char >= ' ' && char != '"' && char != '\\'
        print(io, is_plain ? char : "\\u" * string(isvalid(char) ? UInt32(char) : 0xFFFD; base = 16, pad = 4))
    end
    print(io, '"')
end
function json(io, @nospecialize(items::Union{AbstractVector,NamedTuple,AbstractDict}))
    is_list = items isa AbstractVector
    print(io, is_list ? '[' : '{')
    for (at, (key, item)) in enumerate(pairs(items))
        at > 1 && print(io, ',')
        is_list || print(io, json(string(key)), ':')
        json(io, item)
    end
    print(io, is_list ? ']' : '}')
end
