"""The kinds of row that the sampling benchmark runs on."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch

from rollcast import _hub

Maker = Callable[[int, int], torch.Tensor]


def _generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def flat(batch: int, vocab: int) -> torch.Tensor:
    """Normal, with deviation 2.2."""
    return 2.2 * torch.randn(batch, vocab, generator=_generator())


def _with_peak(batch: int, vocab: int, peak: torch.Tensor) -> torch.Tensor:
    rows, generator = flat(batch, vocab), _generator()
    for row in rows:
        row[torch.randperm(vocab, generator=generator)[: len(peak)]] = peak
    return rows


def peaked(batch: int, vocab: int) -> torch.Tensor:
    """Flat, plus 400 tokens at 20 - 2.2 ln(rank)."""
    return _with_peak(batch, vocab, 20 - 2.2 * torch.arange(1, 401).log())


def broad(batch: int, vocab: int) -> torch.Tensor:
    """Flat, plus 2,500 tokens at 20 - 0.35 ln(rank), of which top-p 0.9 keeps about 2,000."""
    return _with_peak(batch, vocab, 20 - 0.35 * torch.arange(1, 2501).log())


@functools.cache
def _model_logits() -> torch.Tensor:
    import transformers  # noqa: PLC0415 - slow, and needed for this kind alone.

    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    folder = _hub.download("HuggingFaceTB/SmolLM2-135M-Instruct", weights=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    text = Path(__file__).with_name("passage.txt").read_text()
    with torch.no_grad():
        logits: torch.Tensor = model(tokenizer(text, return_tensors="pt").input_ids).logits[0]
    return logits


def real(batch: int, vocab: int) -> torch.Tensor:
    """SmolLM2's logits along a passage of prose, with its 49,152 columns cut or added to.

    Added columns are drawn from the row's own values, apart from its 1,000 largest, as the rare
    tokens of a larger vocabulary would be.
    """
    every = _model_logits()
    rows = every[torch.linspace(0, len(every) - 1, batch).long(), :vocab]
    tail = rows.sort(descending=True).values[:, 1000:]
    picks = torch.randint(tail.shape[1], (batch, vocab - rows.shape[1]), generator=_generator())
    return torch.cat([rows, tail.gather(1, picks)], dim=1)


KINDS: dict[str, Maker] = {
    "peaked": peaked,
    "flat": flat,
    "broad": broad,
    "real": real,
    "equal": torch.zeros,
    "sorted": lambda batch, vocab: flat(batch, vocab).sort().values,
    "tied": lambda batch, vocab: flat(batch, vocab).round(),
    "masked": lambda batch, vocab: peaked(batch, vocab).index_fill(
        1, torch.tensor([2]), -torch.inf
    ),
}
