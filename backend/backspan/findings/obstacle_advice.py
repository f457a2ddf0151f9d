"""The cure for each thing that keeps Zygote's gradient from being inferred."""

from backspan.findings.candidate import Advice
from backspan.model.obstacles import Obstacle, ObstacleKind

KIND = "scalar_dispatch"
SYMPTOMS = ("gc_pressure", "slice_in_loop", "costly_rule")
_DUAL_NUMBERS = (
    "broadcast a function that captures nothing, and pass it every number as an argument. Zygote then uses dual "
    "numbers, which need no pullbacks"
)


def _advice(title: str, cure: str, before: str, after: str, *caveats: str) -> Advice:
    return Advice(KIND, title, cure, before, after, caveats, SYMPTOMS)


_ADVICE = {
    ObstacleKind.BRANCH: _advice(
        "A branch in a scalar function hides its pullback's type",
        "Remove the branch: compute both sides and choose with `ifelse`, or use `max`, `min` or `clamp`. Zygote cannot "
        "infer the pullback of a function that has any branch, even one that is never taken. If the branch must stay, "
        f"{_DUAL_NUMBERS}.",
        "if t > 0\n    return a * t * t\nelse\n    return a * t\nend",
        "return a * t * ifelse(t > 0, t, one(t))",
        "`? :`, `&&`, `||`, an assertion and a declared type are branches too. Check inputs in the caller.",
        "Both sides then run. If the unused one can fail or give a NaN, make its input safe first.",
    ),
    ObstacleKind.LOOP: _advice(
        "A loop in a scalar function hides its pullback's type",
        f"Zygote cannot infer the pullback of a function that has a loop. Keep the loop and {_DUAL_NUMBERS}. Or write "
        "the loop out, or move it outside, so that each round works on the whole array.",
        "y = map(t -> newton(a[1], t), points)",
        "y = newton.(a[1], points)",
        "Dual numbers need a function that returns one concrete type, and arguments that are not declared `Float64`.",
    ),
    ObstacleKind.GLOBAL: _advice(
        "The global `{name}` is not `const`",
        "Make `{name}` `const`, or pass it as an argument. Its type can change at any time, so all that is computed "
        "from it is dispatched dynamically, and Zygote also keeps a gradient for it.",
        "{name} = value",
        "const {name} = value",
        "If its value must change, keep it in a `const` `Ref`. Julia must be restarted to make a global `const`.",
    ),
    ObstacleKind.FIELD: _advice(
        "`{type}` has a field of an abstract type",
        "Give `{name}` a concrete type, or make the type a parameter of `{type}`. Julia cannot infer what an abstract "
        "field holds, so each use of it is dispatched dynamically.",
        "struct Spring\n    k::Real\nend",
        "struct Spring{{T<:Real}}\n    k::T\nend",
        "A field with no declared type is abstract, and so are `Function`, `Vector` and `AbstractVector{{Float64}}`.",
    ),
    ObstacleKind.BOX: _advice(
        "The captured variable `{name}` is boxed",
        "Assign `{name}` only once, before the closure that captures it, and give any other value a new name. Julia "
        "keeps a captured variable that may be reassigned in a box of unknown type.",
        "scale = a[1]\nscale = 2 * scale\ny = map(t -> scale * t, points)",
        "scale = 2 * a[1]\ny = map(t -> scale * t, points)",
        "If the closure itself assigns the variable, have it return the value, and combine the results outside.",
    ),
    ObstacleKind.CONTAINER: _advice(
        "A `{name}` hides the types of its elements",
        "Give the container a concrete element type, or use a tuple or a named tuple. Or read the value once, outside "
        "the scalar function. What is read from a container of an abstract type is dispatched on dynamically.",
        "y = map(t -> settings[:gain] * t, points)",
        "gain = settings[:gain]\ny = map(t -> gain * t, points)",
    ),
    ObstacleKind.MODULE_PATH: _advice(
        "`{name}` is reached through its module",
        "Import `{name}` from `{type}`, and call it by its bare name. Zygote differentiates the dot before it as a "
        "read of a field, and cannot infer what that gives.",
        "k = Zygote.ChainRulesCore.ignore_derivatives(f)",
        "using Zygote.ChainRulesCore: ignore_derivatives\nk = ignore_derivatives(f)",
    ),
    ObstacleKind.KEYWORDS: _advice(
        "Keyword arguments of `{name}` hide its pullback's type",
        "Pass the arguments of `{name}` by position. Julia sorts keywords with branches, and Zygote cannot infer the "
        "pullback of a function that has a branch.",
        "y = map(t -> bump(t; width = w), points)",
        "y = map(t -> bump(t, w), points)",
    ),
    ObstacleKind.PACKAGE_CALL: _advice(
        "`{name}` has no rule for these arguments",
        "Zygote differentiates the source of `{name}` here, whose branches and loops hide the types. Use a form that "
        "has a rule, such as a function and an array in place of a generator, or give it an `rrule`.",
        "total = sum(a * t * t for t in points)",
        "total = sum(t -> a * t * t, points)",
    ),
}
_OUTER_LOOP = _advice(
    "A loop of small steps makes a pullback of unknown type for each",
    "Write the loop as operations on whole arrays, or as `sum` or `map` of a function with no branch. If each round "
    "needs the one before, use `foldl`, or hand the loop to `Zygote.forwarddiff` if it has few inputs.",
    "for t in points\n    total += a * t * t\nend",
    "total = sum(t -> a * t * t, points)",
    "`forwarddiff` drops the gradients of whatever its function captures, so pass all that you differentiate by.",
)


def is_outer_loop(obstacle: Obstacle) -> bool:
    """Return whether it is a loop with more rounds than its function has calls, unlike one in a scalar function."""
    return obstacle.kind is ObstacleKind.LOOP and obstacle.calls**2 < obstacle.pullbacks


def advice_for(obstacle: Obstacle) -> Advice:
    advice = _OUTER_LOOP if is_outer_loop(obstacle) else _ADVICE[obstacle.kind]

    def filled(text: str) -> str:
        return text.format(name=obstacle.name, type=obstacle.type)

    return _advice(*map(filled, (advice.title, advice.cure, advice.before, advice.after, *advice.caveats)))
