"""Times a call on rows of logits, as a CUDA GPU runs it."""

import statistics
from collections.abc import Callable

import torch

from timing import median_seconds

Call = Callable[[torch.Tensor], object]


def microseconds(call: Call, inputs: list[torch.Tensor]) -> float:
    """For one call. On a GPU they are replayed from a graph, so the time has no Python in it."""

    def call_on_each() -> None:
        for rows in inputs:
            call(rows)

    if not inputs[0].is_cuda:
        return 1e6 * median_seconds(call_on_each, 1, warm=False) / len(inputs)
    call(inputs[0])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call_on_each()
    times = []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / len(inputs))
    return float(statistics.median(times))


def one_read(inputs: list[torch.Tensor]) -> float:
    """The floor: the faster of two reductions of torch's."""
    return min(microseconds(torch.max, inputs), microseconds(torch.sum, inputs))
