"""What every engine needs done to a result of `rollcast.sample`."""

import logging

import torch

from rollcast.sampling import SampleResult


def likeliest_ids(result: SampleResult, logits: torch.Tensor) -> torch.Tensor:
    """`top_ids`, with tokens of no chance in place of its padding, which no tokenizer takes."""
    ids: torch.Tensor = result.top_ids.long()
    if (is_padding := ids < 0).any():
        return torch.where(is_padding, logits.topk(ids.shape[1]).indices, ids)
    return ids


def report_invalid_rows(result: SampleResult, log: logging.Logger) -> None:
    if not result.valid.all():
        log.error("Rows of logits have a NaN, or nothing to draw from. They give token 0.")
