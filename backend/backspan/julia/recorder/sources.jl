# Tells the user's code from that of packages, and finds its text, also for what was typed at a prompt.

const RECORDER_FOLDER = joinpath(dirname(@__DIR__), "")
# The names that Julia gives to an entry of the REPL and to a notebook's cell.
const PROMPT = r"^(REPL|In)\[(\d+)\]$"

function source_path(file)
    path = string(file)
    startswith(path, RECORDER_FOLDER) && return "@Backspan/recorder.jl"
    return isabspath(path) ? path : (endswith(path, ".jl") ? "@Base/" : "") * normpath(path)
end

function is_user_file(file)
    installed = [joinpath.(DEPOT_PATH, "packages", "")..., joinpath(Sys.STDLIB, "")]
    is_own_file = isabspath(file) && isfile(file) && !any(folder -> startswith(file, folder), installed)
    return is_own_file || file in ("none", "string") || occursin(PROMPT, file)
end

"Return the text of a user's file or of an entry at a prompt, or `nothing` if Julia has not kept it."
function text_of(file)
    entry = match(PROMPT, file)
    entry === nothing && return isabspath(file) && isfile(file) ? read(file, String) : nothing
    return get(entries(entry[1]), parse(Int, entry[2]), nothing)
end

"Return the texts that were typed at this kind of prompt, by their numbers."
function entries(prompt)
    try
        prompt == "In" && return Main.IJulia.In
        history = Base.active_repl.interface.modes[1].hist
        return Dict(enumerate(history.history[history.start_idx+1:end]))
    catch
        # There is no such prompt, or it keeps no history.
        return Dict{Int,String}()
    end
end

"List the files in which the code of `files` may have been set up: those, what they include, and earlier prompts."
function related_files(files)
    found = String[]
    function visit(file)
        file in found && return
        push!(found, file)
        if (entry = match(PROMPT, file)) !== nothing
            foreach(number -> visit("$(entry[1])[$number]"), sort!(collect(keys(entries(entry[1]))); rev = true))
        end
        foreach(path -> visit(normpath(abspath(dirname(file), path))), included_paths(parsed(file)))
    end
    foreach(visit, files)
    return found
end

parsed(file) = Meta.parseall(something(text_of(file), ""))
