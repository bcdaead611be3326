"""Times calls, alone or side by side, on a machine whose speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]

_PEERS = ("torch", "llama.cpp")
_TURNS_A_ROUND = 10
# torch's threads spin for 200 ms after their last job, on the cores that the next contender needs.
_SETTLE_SECONDS = 0.25


def _seconds_for(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Call, rounds: int, *, warm: bool = True) -> float:
    if warm:
        call()
    return statistics.median(_seconds_for(call) for _ in range(rounds))


def in_turns(calls: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """Seconds for each round, after one to warm up."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            times[name].append(_seconds_for(call))
    return {name: seconds[1:] for name, seconds in times.items()}


def _median_within(call: Call, budget: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + budget
    while (start := time.perf_counter()) < end or not times:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def side_by_side(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """Each contender's median seconds a call. They take turns, so that drift reaches them all."""
    for call in calls.values():
        call()
    time.sleep(_SETTLE_SECONDS)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(rounds * _TURNS_A_ROUND):
        # The slow peers take one turn in each round. The others' turns are short and many.
        with_peers = turn % _TURNS_A_ROUND == 0
        for name, call in calls.items():
            if with_peers or not name.startswith(_PEERS):
                times[name].append(_median_within(call, budget=0.01))
            if with_peers and name.startswith("torch"):
                time.sleep(_SETTLE_SECONDS)
    return {name: statistics.median(values) for name, values in times.items()}
