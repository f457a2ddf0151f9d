"""Times the strategies in turns, so that whatever else slows the machine slows them alike."""

import random
import time

from backspan.bench.entries import Entries
from backspan.bench.loaded import Loaded
from backspan.bench.setbacks import Setback

_MOST_ROUNDS = 30
_ROUNDS_FOR_MEMORY = 2
# So many rounds are enough once this share of the budget has gone on them. A 95% interval needs six.
_ENOUGH = ((9, 0.03), (6, 0.1), (3, 0.4))


def take_turns(loaded: Loaded, entries: Entries) -> None:
    budget, shuffler, started = loaded.budget, random.Random(0), time.monotonic()
    for done in range(_MOST_ROUNDS):
        spent = (time.monotonic() - started) / budget.total_s
        order = shuffler.sample(list(entries.ready.values()), len(entries.ready))
        needed = 1.5 + _ROUNDS_FOR_MEMORY * (done >= 3)
        is_late = budget.left_s < needed * sum(entry.call_s for entry in order) + 1
        if done and (is_late or any(done >= rounds and spent > share for rounds, share in _ENOUGH)):
            return
        # Should the first round be cut short, it has the strategies that matter most.
        for entry in order if done else list(entries.ready.values()):
            # A fresh process compiles again.
            limit_s = max(budget.call_s, 5 * entry.call_s) + (entry.compile_s or 0)
            try:
                entry.turns_us.append(loaded.ask("turn", limit_s, plan=entry.plan))
            except Setback as setback:
                if budget.left_s > loaded.load_s or setback.cause != "time":
                    entries.skip(entry.name, f"It worked at first, but not while it was timed. {setback.reason}")
                elif not entry.turns_us:
                    entries.skip(entry.name, loaded.out_of_time().reason)
