# The entry point of a profiled run: `julia boot.jl FOLDER`, where the folder holds request.toml.

module BackspanRun

include("workload.jl")

function run(request, folder)
    # capture/progress.py reads this file.
    function progress(stage)
        write(joinpath(folder, "progress.json.partial"), Backspan.json((; stage)))
        Base.Filesystem.rename(joinpath(folder, "progress.json.partial"), joinpath(folder, "progress.json"))
    end
    target, seed = request["target"], get(request, "seed", nothing)
    seed === nothing || Random.seed!(seed)
    f, args = make_workload(load_file(target))
    counts = (Symbol(name) => count for (name, count) in request["counts"])
    name, command = request["name"], request["command"]
    on_files(files) = write(joinpath(folder, "files.json"), Backspan.json(files))
    Backspan.record(request["out"], f, args; pullback = chosen_pullback(), name, command, seed, progress, on_files, counts...)
end

"Run `stopper`, which kills this process and its children, so that no `atexit` hook or finalizer saves anything."
function halt(stopper)
    try
        Base.invokelatest(flush_output)
        Base.run(Cmd(String.(stopper)))
    finally
        ccall(:_exit, Cvoid, (Cint,), 0)
    end
end

function main(folder)
    Base.exit_on_sigint(false)
    request = TOML.parsefile(joinpath(folder, "request.toml"))
    outcome = try
        run(request, folder)
        (status = "done", wrote_run = true)
    catch error
        (; is_refusal, message, trace) = explain_error(error, catch_backtrace())
        print(stderr, trace)
        is_refusal ? (; status = "refused", message) :
        (status = "failed", message = "The script raised $message", traceback = trace)
    end
    write(joinpath(folder, "outcome.json"), Backspan.json(outcome))
    outcome.status != "failed" && haskey(request, "stopper") && halt(request["stopper"])
end

end

BackspanRun.main(ARGS[1])
