# Says where a run came from: its packages, its commit and the names of its files.

function zygote()
    # Loaded modules come first, because a loaded package need not be a direct dependency of the project.
    for (id, loaded) in Base.loaded_modules
        id.name == "Zygote" && return loaded
    end
    Base.identify_package("Zygote") === nothing && throw(Refusal(missing_package("Zygote")))
    return Base.require(Main, :Zygote)
end

function missing_package(name)
    project = dirname(Base.active_project())
    return "$name is not installed in the Julia project $project. " *
           "Install it with: julia --project=$(Base.shell_escape(project)) -e 'import Pkg; Pkg.add(\"$name\")'"
end

ad_package(pullback) = Base.moduleroot(first(methods(pullback)).module)

function environment(pullback)
    versions = Dict("host" => gethostname(), "platform" => Sys.MACHINE, "julia" => string(VERSION))
    versions["threads"] = string(Threads.nthreads())
    package = ad_package(pullback)
    version = pkgversion(package)
    version === nothing || (versions[lowercase(string(nameof(package)))] = string(version))
    return versions
end

function git_checkout(folder)
    git(words...) = try
        readchomp(pipeline(`git --no-optional-locks -C $folder $words`; stderr = devnull))
    catch
        # Git is not installed, the folder is not in a repository, or there is no such commit or branch.
        nothing
    end
    root = git("rev-parse", "--show-toplevel")
    root === nothing && return nothing
    dirty = !isempty(something(git("status", "--porcelain", "--untracked-files=no"), ""))
    return (; root, commit = git("rev-parse", "--verify", "HEAD"), dirty, branch = git("symbolic-ref", "--short", "-q", "HEAD"))
end

"Map each file to a path relative to `root`, or else to its project's parent, so that it is the same on every machine."
function short_names(files, root)
    function short(file)
        isabspath(file) || return file
        startswith(file, joinpath(root, "")) && return relpath(file, root)
        project = Base.current_project(dirname(file))
        return relpath(file, project === nothing ? dirname(file) : dirname(dirname(project)))
    end
    names = map(short, files)
    return Dict(file => count(==(name), names) == 1 ? name : file for (file, name) in zip(files, names))
end

"Replace each `file` in nested lists and named tuples by its short name."
renamed(value, names) = value
renamed(items::AbstractVector, names) = map(item -> renamed(item, names), items)
function renamed(@nospecialize(fields::NamedTuple), names)
    return (; (key => key === :file ? get(names, value, value) : renamed(value, names) for (key, value) in pairs(fields))...)
end
