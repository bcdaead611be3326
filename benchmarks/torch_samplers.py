"""Sampling in plain torch, as engines do it where they have no fused kernel."""

import torch


def by_sorting(
    logits: torch.Tensor, temperature: float, top_k: int, top_p: float, min_p: float
) -> torch.Tensor:
    """Softmax, sort, cumulative sum, multinomial. With no filter, engines skip the sort too."""
    if temperature == 0:
        return logits.argmax(-1)
    probabilities = (logits.float() / temperature).softmax(-1)
    if top_k <= 0 and top_p == 1 and min_p == 0:
        return probabilities.multinomial(1)
    return by_sorting_probabilities(probabilities, top_k, top_p, min_p)


def by_sorting_probabilities(
    probabilities: torch.Tensor, top_k: int, top_p: float, min_p: float
) -> torch.Tensor:
    ranked, ids = probabilities.sort(descending=True)
    return _draw(ranked, ids, top_k, top_p, min_p)


def by_top_k(
    logits: torch.Tensor, temperature: float, top_k: int, top_p: float, min_p: float
) -> torch.Tensor:
    """Looks only at the top k, or without a k at the top 1,024, which is not exact."""
    values, ids = logits.topk(top_k if top_k > 0 else 1024)
    return _draw((values.float() / temperature).softmax(-1), ids, 0, top_p, min_p)


def _draw(
    ranked: torch.Tensor, ids: torch.Tensor, top_k: int, top_p: float, min_p: float
) -> torch.Tensor:
    if top_k > 0:
        ranked[:, top_k:] = 0
    if top_p < 1:
        ranked.masked_fill_(ranked.cumsum(-1) - ranked >= top_p, 0)
    if min_p > 0:
        ranked.masked_fill_(ranked < min_p * ranked[:, :1], 0)
    return ids.gather(1, ranked.multinomial(1))
