"""Writes memory snapshots in the form that torch's CUDA allocator gives them."""

import pickle

MIB = 1 << 20
SEGMENT = 0x7F0000000000
TORCH = "/env/lib/python3.11/site-packages/torch"
MODEL = [(f"{TORCH}/nn/modules/module.py", 900, "_apply"), ("/code/train.py", 5, "main")]
OPTIMIZER = [(f"{TORCH}/optim/adam.py", 90, "_init_group"), ("/code/train.py", 30, "main")]
BACKWARD = [("??", 0, "torch::autograd::generated::MmBackward0::apply(std::vector<at::Tensor>&&)")]


def forward(line):
    return [
        ("??", 0, "torch::unwind::unwind()"),
        (f"{TORCH}/nn/functional.py", 7, "linear"),
        ("/code/net.py", line, "f"),
    ]


class Allocator:
    """One segment, in which a test places each block. Sizes and places are in MiB."""

    def __init__(self, mib=1000):
        self.trace, self.live, self._bytes = [], {}, mib * MIB

    def alloc(self, at, mib, stack):
        self.live[at] = mib, [dict(zip(("filename", "line", "name"), one, strict=True)) for one in stack]
        self._add("alloc", at, *self.live[at])

    def free(self, *places):
        for at in places:
            block = self.live.pop(at)
            self._add("free_requested", at, *block)
            self._add("free_completed", at, *block)

    def fail(self, mib, line, free_mib=0):
        frames = [{"filename": "/code/net.py", "line": line, "name": "f"}]
        self.trace.append({"action": "oom", "size": mib * MIB, "device_free": free_mib * MIB, "frames": frames})
        self.trace[-1]["time_us"] = self._now()

    def train(self, steps, leak_mib=0):
        """The peak is 10 of weights, 20 of state, 150 of activations and 10 of gradients."""
        self.alloc(0, 10, MODEL)
        for step in range(steps):
            self.alloc(100, 100, forward(11))
            self.alloc(200, 50, forward(12))
            if leak_mib:
                self.alloc(300 + step * leak_mib, leak_mib, forward(13))
            self.alloc(10, 10, BACKWARD)
            self.free(200, 100)
            self.alloc(60, 1, BACKWARD)
            self.free(60)
            if not step:
                self.alloc(20, 20, OPTIMIZER)
            self.alloc(60, 2, OPTIMIZER)
            self.free(60, 10)
        return self

    def snapshot(self, most_entries=None):
        blocks, end = [], 0
        for at, (mib, frames) in [*sorted(self.live.items()), (self._bytes // MIB, (0, []))]:
            blocks += [self._block(end, at - end, "inactive", [])] * (at > end)
            blocks += [self._block(at, mib, "active_allocated", frames)] * (mib > 0)
            end = at + mib
        segment = {"device": 0, "address": SEGMENT, "total_size": self._bytes, "stream": 0, "blocks": blocks}
        return {"segments": [segment], "device_traces": [self.trace[-(most_entries or 0) :], []]}

    def pickled(self, most_entries=None):
        return pickle.dumps(self.snapshot(most_entries))

    def _now(self):
        return 1_700_000_000_000_000 + 10 * len(self.trace)

    def _add(self, action, at, mib, frames):
        entry = {"action": action, "addr": SEGMENT + at * MIB, "size": mib * MIB, "stream": 0, "frames": frames}
        self.trace.append(entry | {"time_us": self._now()})

    @staticmethod
    def _block(at, mib, state, frames):
        return {"address": SEGMENT + at * MIB, "size": mib * MIB, "state": state, "frames": frames}
