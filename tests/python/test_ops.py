"""rollcast.ops against plain torch in float64, and against FlashInfer's conventions."""

import inspect

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rollcast
from rollcast import ops

LOGITS = 3 * torch.randn(6, 3000, generator=torch.Generator().manual_seed(0))
PROBS = LOGITS.softmax(-1)

DRAW = "deterministic=True generator=None check_nan=False seed=None offset=None"
ORDERED = f"top_k top_p indices=None filter_apply_order='top_k_first' {DRAW}"
# The positional parameters of flashinfer-python 0.7.8.
SIGNATURES = {
    "softmax": "logits temperature=None enable_pdl=None",
    "sampling_from_logits": f"logits indices=None {DRAW}",
    "sampling_from_probs": f"probs indices=None {DRAW} return_valid=False",
    "top_p_sampling_from_probs": f"probs top_p indices=None {DRAW} return_valid=False",
    "top_k_sampling_from_probs": f"probs top_k indices=None {DRAW} return_valid=False",
    "min_p_sampling_from_probs": f"probs min_p indices=None {DRAW} return_valid=False",
    "top_k_top_p_sampling_from_logits": f"logits {ORDERED} top_k_max=None",
    "top_k_top_p_sampling_from_probs": f"probs {ORDERED} return_valid=False top_k_max=None",
    "top_p_renorm_probs": "probs top_p is_deterministic=False",
    "top_p_renorm_prob": "probs top_p is_deterministic=False",
    "top_k_renorm_probs": "probs top_k is_deterministic=False",
    "top_k_renorm_prob": "probs top_k is_deterministic=False",
    "top_k_mask_logits": "logits top_k",
    "chain_speculative_sampling": "draft_probs draft_token_ids target_probs "
    "maybe_output_accepted_token_num=None maybe_output_emitted_draft_token_num=None "
    "deterministic=True generator=None seed=None offset=None",
}


@pytest.mark.parametrize("name", ops.__all__)
def test_the_signature_is_flashinfers(name):
    parameters = inspect.signature(getattr(ops, name)).parameters.values()
    positional = [p.replace(annotation=p.empty) for p in parameters if p.kind != p.KEYWORD_ONLY]
    assert " ".join(map(str, positional)) == SIGNATURES[name]


def kept(probs, top_k=10**9, top_p=2.0, min_p=0.0):
    """The contract, token against token. Rows must be short."""
    p = probs.double()
    above = p[..., None, :] > p[..., :, None]
    mass = (above * p[..., None, :]).sum(-1) / p.sum(-1, keepdim=True)
    by_min_p = p >= min_p * p.amax(-1, keepdim=True)
    return (above.sum(-1) < top_k) & ((mass < top_p) | (mass == 0)) & by_min_p & (p > 0)


def normalized(probs):
    return (probs.double() / probs.double().sum(-1, keepdim=True)).float()


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(st.integers(0, 8), min_size=1, max_size=12).filter(any),
    st.integers(1, 12),
    st.integers(0, 16),
    st.integers(0, 8),
)
def test_every_function_keeps_the_contracts_set_on_exact_boundaries(counts, k, sixteenths, eighths):
    probs, p, min_p = torch.tensor([counts]) / 8, sixteenths / 16, eighths / 8
    by_k = probs * kept(probs, top_k=k)
    torch.testing.assert_close(ops.top_k_renorm_probs(probs, k), normalized(by_k))
    torch.testing.assert_close(
        ops.top_p_renorm_probs(probs, p), normalized(probs * kept(probs, top_p=p))
    )
    assert torch.equal(ops.top_k_mask_logits(probs.log(), k), by_k.log())

    many = {"indices": torch.zeros(2000, dtype=torch.int32), "seed": 0, "offset": 0}
    both = ops.top_k_top_p_sampling_from_probs
    for tokens, expected in [
        (ops.sampling_from_probs(probs, **many), kept(probs)),
        (ops.top_k_sampling_from_probs(probs, k, **many), kept(probs, top_k=k)),
        (ops.top_p_sampling_from_probs(probs, p, **many), kept(probs, top_p=p)),
        (ops.min_p_sampling_from_probs(probs, min_p, **many), kept(probs, min_p=min_p)),
        (both(probs, k, p, **many), kept(by_k, top_p=p)),
        (both(probs, k, p, filter_apply_order="joint", **many), kept(probs, k, p)),
    ]:
        shares = tokens.bincount(minlength=len(counts)) / 2000
        assert torch.equal(shares > 0, expected[0])
        torch.testing.assert_close(shares, normalized(probs * expected)[0], atol=0.05, rtol=0)


def test_sglangs_calls_draw_what_one_call_of_sample_does():
    top_ks = torch.tensor([1, 5, 50, 2**30, 2**30, 400], dtype=torch.int32)
    top_ps = torch.tensor([1.0, 0.5, 0.9, 0.9, 1.0, 0.99])
    min_ps = torch.tensor([0.0, 0.1, 0.05, 0.0, 0.01, 0.001])
    temperatures, seeds = torch.full((6, 1), 0.7), torch.arange(6)
    probs = ops.softmax(LOGITS, temperatures)
    for offset in range(20):
        one_call = {"top_k": top_ks, "top_p": top_ps, "seed": seeds, "position": offset}
        left = ops.top_p_renorm_prob(ops.top_k_renorm_prob(probs, top_ks), top_ps)
        expected = rollcast.sample(LOGITS, 0.7, **one_call, min_p=min_ps, order="top_k_first")
        assert torch.equal(
            ops.min_p_sampling_from_probs(left, min_ps, seed=seeds, offset=offset), expected.tokens
        )
        joint = ops.top_k_top_p_sampling_from_probs(
            probs, top_ks, top_ps, None, "joint", seed=seeds, offset=offset
        )
        assert torch.equal(joint, rollcast.sample(LOGITS, 0.7, **one_call).tokens)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_whole_rows_have_flashinfers_dtypes(dtype):
    logits, probs = LOGITS.to(dtype), PROBS.to(dtype)
    expected = (logits.double() / 0.7).softmax(-1)
    torch.testing.assert_close(ops.softmax(logits, 0.7), expected.float(), atol=0, rtol=1e-5)
    torch.testing.assert_close(ops.softmax(logits, 0.7, batch_invariant=True), expected.to(dtype))
    assert ops.softmax(logits, out_dtype=torch.bfloat16).dtype == torch.bfloat16
    assert ops.top_p_renorm_probs(probs, 0.9).dtype == torch.float32
    kth = logits.topk(9).values[:, -1:]
    torch.testing.assert_close(
        ops.top_k_mask_logits(logits, 9), logits.where(logits >= kth, -torch.inf), atol=0, rtol=0
    )
    top = probs * (probs >= probs.topk(9).values[:, -1:])
    torch.testing.assert_close(ops.top_k_renorm_probs(probs, 9), normalized(top).to(dtype))


def test_numpy_gives_numpy_and_the_same_values():
    for function, argument in [
        (ops.softmax, 0.5),
        (ops.top_k_renorm_probs, 3),
        (ops.top_k_mask_logits, 3),
    ]:
        ours = function(PROBS.numpy()[:, 5:], argument)
        assert type(ours) is np.ndarray
        assert np.array_equal(ours, function(PROBS[:, 5:], argument).numpy())
    for dtype in (np.int32, np.int64):
        tokens = ops.sampling_from_logits(LOGITS.numpy(), np.array([5, 0], dtype), seed=1, offset=0)
        same = ops.sampling_from_logits(
            LOGITS, torch.from_numpy(np.array([5, 0], dtype)), seed=1, offset=0
        )
        assert (tokens.dtype, same.numpy().dtype, tokens.tolist()) == (dtype, dtype, same.tolist())
    assert torch.equal(
        ops.top_k_mask_logits(LOGITS, torch.tensor([3])), ops.top_k_mask_logits(LOGITS, 3)
    )
    assert ops.sampling_from_probs(PROBS).dtype == torch.int32


def test_where_the_randomness_comes_from():
    def draw(**randomness):
        return ops.sampling_from_probs(torch.ones(8, 5000), **randomness).tolist()

    torch.manual_seed(0)
    first, second = draw(), draw()
    torch.manual_seed(0)
    assert draw() == first != second
    assert len(set(first)) > 4
    for make in (lambda: torch.Generator().manual_seed(1), lambda: np.random.default_rng(1)):
        generator = make()
        assert draw(generator=make()) == draw(generator=generator) != draw(generator=generator)
    assert (
        draw(seed=3)
        == draw(seed=torch.tensor([3]), offset=torch.tensor([0]))
        != draw(seed=3, offset=1)
    )
    assert len(set(draw(seed=3))) > 4
    assert draw(seed=torch.arange(8)) == draw(seed=torch.arange(8).flip(0))[::-1]


def test_logprobs_and_callers_own_outputs():
    out, logprob_out = torch.empty(6, dtype=torch.int32), torch.empty(6)
    tokens, logprobs, kept_logprobs = ops.top_k_top_p_sampling_from_logits(
        LOGITS,
        5,
        0.8,
        seed=torch.arange(6),
        temperature=0.5,
        return_kept_logprob=True,
        out=out,
        logprob_out=logprob_out,
    )
    expected = rollcast.sample(LOGITS, 0.5, 5, 0.8, seed=range(6), order="top_k_first")
    assert tokens is out
    assert logprobs is logprob_out
    assert torch.equal(tokens, expected.tokens)
    assert torch.equal(logprobs, expected.logprobs)
    assert torch.equal(kept_logprobs, expected.kept_logprobs)


def test_bad_rows_are_flagged_or_raise():
    probs = torch.tensor([[0.0, 0, 0], [0, 1, 0], [torch.nan, 1, 0]])
    tokens, valid = ops.top_p_sampling_from_probs(probs, 0.9, return_valid=True)
    assert (tokens.tolist(), valid.tolist()) == ([0, 1, 0], [False, True, False])
    assert ops.sampling_from_probs(probs[:2], check_nan=True).tolist() == [0, 1]
    with pytest.raises(ValueError, match="probs contains NaN"):
        ops.sampling_from_probs(probs, check_nan=True)
    with pytest.raises(ValueError, match="probs contains NaN"):
        ops.sampling_from_probs(probs, [1], check_nan=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.top_p_renorm_probs(PROBS, 1.5), "top_p must be from 0 to 1, got 1.5"),
        (lambda: ops.top_k_renorm_probs(PROBS.double(), 1), "got float64"),
        (lambda: ops.softmax([1.0]), "expected an array"),
        (lambda: ops.softmax(LOGITS, out=torch.empty(6)), "out must have shape"),
        (lambda: ops.top_k_top_p_sampling_from_probs(PROBS, 1, 1, None, "both"), "got 'both'"),
        (lambda: ops.sampling_from_probs(PROBS, seed=[1, 2]), "seed must be a scalar or"),
        (lambda: ops.sampling_from_probs(PROBS, generator=3), "Generator, got int"),
        (lambda: ops.sampling_from_probs(PROBS, PROBS[0]), "indices must hold 64-bit integers"),
        (lambda: ops.sampling_from_probs(PROBS, offset=-1), "offset must not be negative"),
        (lambda: ops.softmax(LOGITS.numpy(), out_dtype="bfloat16"), "needs a tensor"),
        (lambda: ops.chain_speculative_sampling(PROBS[None], [[0] * 6], PROBS[None]), "n \\+ 1"),
    ],
)
def test_a_bad_argument_is_named(call, cause):
    with pytest.raises(rollcast.InvalidInputError, match=cause):
        call()


def test_speculation_follows_the_target_whatever_the_draft():
    count = 30_000
    draft = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]]).expand(count, 2, 3)
    target = torch.tensor([[0.2, 0.3, 0.5], [0.5, 0.0, 0.5], [0.1, 0.6, 0.3]]).expand(count, 3, 3)
    # The same seed for drafting and verifying must not tie the two together.
    ids = torch.stack([ops.sampling_from_probs(draft[:, i], seed=5, offset=i) for i in (0, 1)], 1)
    tokens, accepted, emitted = ops.chain_speculative_sampling(draft, ids, target, seed=5, offset=0)
    assert tokens.dtype == accepted.dtype == emitted.dtype == torch.int32
    assert torch.equal((tokens >= 0).sum(1), emitted + 1)
    for i in range(3):
        reached = tokens[emitted >= i, i]
        torch.testing.assert_close(
            reached.bincount(minlength=3) / len(reached), target[0, i], atol=0.015, rtol=0
        )
    assert torch.equal(tokens[emitted == 2, :2], ids[emitted == 2])
    assert accepted.float().mean() == pytest.approx(0.5 + 0.6, abs=0.015)
    assert emitted.float().mean() == pytest.approx(0.5 + 0.5 * 0.6, abs=0.015)


def test_speculation_adds_to_given_counts_and_survives_bad_drafts():
    rows = np.eye(3, dtype=np.float16)[None].repeat(4, 0)
    target = rows.copy()
    target[3, 2] = np.nan
    counts = np.full((2, 4), 10, np.int32)
    ids = [[0, 1], [2, 1], [0, -1], [0, 1]]
    tokens, _, _ = ops.chain_speculative_sampling(rows[:, :2], ids, target, *counts)
    assert tokens.tolist() == [[0, 1, 2], [0, -1, -1], [0, 1, -1], [0, 1, -1]]
    assert counts.tolist() == [[12, 11, 11, 12], [12, 10, 11, 12]]
