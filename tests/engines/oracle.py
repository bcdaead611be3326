"""What an engine should have reported, by transformers and a sort."""

import torch

import models

PROMPT = [5, 17, 300, 41, 8]
TOLERANCE = 2e-3  # Both run in float32.


def distributions(model, output, temperature=1.0):
    return models.logprobs(model, PROMPT, output, temperature)


def kept(row, top_k=0, top_p=1.0, min_p=0.0, renormalized=False):
    """The logprobs that survive, by token. If `renormalized`, top-p is of what the others left."""
    logprobs, ids = row.sort(descending=True)
    mass = logprobs.exp()
    keep = (mass >= min_p * mass[0]) & (torch.arange(len(row)) < (top_k or len(row)))
    whole = mass[keep].sum() if renormalized else 1.0
    keep &= mass.cumsum(0) - mass < top_p * whole
    return dict(zip(ids[keep].tolist(), logprobs[keep].log_softmax(0).tolist(), strict=True))
