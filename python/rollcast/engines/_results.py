"""What every engine needs done to a result of `rollcast.sample`."""

import torch

from rollcast.sampling import SampleResult


def likeliest_ids(result: SampleResult, logits: torch.Tensor) -> torch.Tensor:
    """`top_ids`, with tokens of no chance in place of its padding, which no tokenizer takes."""
    ids: torch.Tensor = result.top_ids
    width = ids.shape[1]
    # A padded list holds every token that has a chance. So among the first `width` tokens, sorted,
    # those from the padding's place on have none, and the rest of the row need not be read.
    return torch.where(ids < 0, logits[:, :width].topk(width).indices, ids)
