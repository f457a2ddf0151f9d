"""The program's signal handlers, when a signal arrives in Backspan's code."""

import signal
import weakref

import pytest

from backspan.capture.hooks.signal_handlers import handlers_deferred
from backspan.uploader.notices import harmless


class Preempt:
    def __call__(self, *args):
        raise TimeoutError("theirs")


def once(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise TimeoutError("theirs")


@pytest.fixture(params=[Preempt(), once])
def handler(request):
    earlier = signal.signal(signal.SIGUSR1, request.param)
    yield request.param
    signal.signal(signal.SIGUSR1, earlier)


def test_a_handlers_exception_is_not_taken_for_ours(handler):
    with harmless("Nothing was lost."):
        raise TimeoutError("ours")
    with pytest.raises(TimeoutError, match="theirs"), harmless("Nothing was lost."):
        signal.raise_signal(signal.SIGUSR1)


def test_a_deferred_handler_runs_after_the_work_even_if_its_signal_came_in_a_finaliser(handler):
    done, on_interrupt = [], signal.getsignal(signal.SIGINT)

    def work():
        with harmless("Nothing was lost."), handlers_deferred():
            weakref.finalize(Preempt(), signal.raise_signal, signal.SIGUSR1)
            done.append(True)

    with pytest.raises(TimeoutError, match="theirs"):
        work()
    assert done == [True]
    assert signal.getsignal(signal.SIGUSR1) is (signal.SIG_IGN if handler is once else handler)
    assert signal.getsignal(signal.SIGINT) is on_interrupt
