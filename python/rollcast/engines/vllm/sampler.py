"""`--additional-config '{"rollcast_sampler": true}'`: one fused call, whatever a batch asks for.

vLLM schedules the next batch while the device runs this one, so nothing here may wait for it.
"""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.worker.gpu.input_batch import get_num_sampled_and_rejected
from vllm.v1.worker.gpu.metrics.logits import get_num_nans
from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores
from vllm.v1.worker.gpu.sample.output import SamplerOutput, SamplingMaskTensors
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.sample.states import SamplingStates

import rollcast
from rollcast.engines._invalid_rows import InvalidRowLog
from rollcast.engines._results import likeliest_ids
from rollcast.errors import Error, UnsupportedError

_log = logging.getLogger("vllm.rollcast")  # vLLM shows only loggers under its own.


def replace_sampler(runner: Any, config: Any) -> None:
    """Has the runner change its sampler for ours, once it has loaded the model and made one."""
    if config.speculative_config is not None:
        raise UnsupportedError(
            "rollcast_sampler cannot serve speculative decoding, which vLLM verifies with its own "
            "kernels; drop one of the two"
        )
    try:
        rollcast.sample(torch.zeros(1, device=runner.device))
    except Error as error:
        raise UnsupportedError(f"rollcast_sampler on {runner.device}: {error}") from None
    load_model, invalid_rows = runner.load_model, InvalidRowLog(runner.device, _log)

    def load_model_and_replace(*arguments: Any, **keywords: Any) -> None:
        load_model(*arguments, **keywords)
        if (sampler := runner.sampler) is None:  # An early pipeline stage, or a pooling model.
            return
        if type(sampler) is not Sampler:
            found = f"{type(sampler).__module__}.{type(sampler).__name__}"
            raise UnsupportedError(
                f"rollcast_sampler replaces the V2 model runner's plain sampler, not {found}"
            )
        sampler.__class__, sampler.sampling_states.__class__ = RollcastSampler, _FusedStates
        sampler.invalid_rows = invalid_rows
        _log.info("Sampling with Rollcast %s.", rollcast.__version__)

    runner.load_model = load_model_and_replace


class _FusedStates(SamplingStates):
    """Keeps each request's settings, but leaves them for the fused call to apply."""

    def add_request(self, *arguments: Any) -> bool:
        super().add_request(*arguments)
        return False  # Whether the logits must be copied and changed first.

    def masks_logits(self, *_: object) -> bool:
        return False

    def apply_temperature(self, *_: object) -> None:
        pass

    def apply_min_p(self, *_: object) -> None:
        pass


class RollcastSampler(Sampler):
    invalid_rows: InvalidRowLog

    def __call__(self, logits: torch.Tensor, input_batch: Any) -> Any:
        batch, states = input_batch, self.sampling_states
        requests, positions = batch.expanded_idx_mapping, batch.positions[batch.logits_indices]
        adjusted = logits
        # vLLM checks this too, but only after the launch that gathers the input ids.
        if self.needs_logits_processing[batch.idx_mapping_np].any():
            adjusted = self.apply_sampling_params(  # Biases, penalties and the like.
                logits,
                requests,
                batch.idx_mapping,
                batch.idx_mapping_np,
                positions,
                batch.input_ids[batch.logits_indices],
                batch.expanded_local_pos,
                batch.seq_lens_cpu_upper_bound.numpy(),
                skip_top_k_top_p=True,
            )
        dims = self.get_logprobs_dims(batch.idx_mapping_np)
        is_fused = (
            dims is not None
            and dims[1] == 0
            and self.logprobs_mode == "processed_logprobs"
            and self.trace_replay_state is None
        )
        listed = dims[0] if is_fused else 0
        result = rollcast.sample(
            adjusted,
            temperature=states.temperature.gpu,
            top_k=states.top_k.gpu,
            top_p=states.top_p.gpu,
            min_p=states.min_p.gpu,
            seed=states.seeds.gpu,
            position=positions,
            order="min_p_first",
            logprobs=is_fused,
            top_logprobs=min(listed, logits.shape[1]),
            setting_indices=requests,
        )
        self.invalid_rows.add(result.valid)

        tokens = result.tokens.long()  # Its pipeline stages insist on int64.
        if self.trace_replay_state is not None:
            self.trace_replay_state.apply_trace(tokens, batch.idx_mapping)
        scores = None
        if is_fused:
            draw = _Draw(result, adjusted, states.temperature.gpu[requests])
            scores = draw.processed_logprobs(tokens)
        elif dims is not None:
            scored = logits
            if self.logprobs_mode.startswith("processed"):
                scored = _Draw(
                    result, adjusted, states.temperature.gpu[requests]
                ).processed_logits()
            scores = compute_topk_scores(
                scored,
                dims[0],
                tokens,
                logprob_token_ids_state=self.logprob_token_ids_state,
                expanded_idx_mapping=requests,
                max_per_req_token_ids=dims[1],
                logits_mode=self.logprobs_mode.endswith("logits"),
            )
        # A request that is still in its prefill gives no token.
        sampled, rejected = get_num_sampled_and_rejected(
            batch.seq_lens.new_ones(batch.num_reqs),
            batch.seq_lens,
            batch.cu_num_logits,
            batch.idx_mapping,
            self.req_states.prefill_len.gpu,
        )
        masks = None
        if self.return_sampling_mask:
            width = int(np.max(states.top_k.np[batch.idx_mapping_np]))
            masks = SamplingMaskTensors.from_logits(
                _finite_where_kept(result, adjusted), batch.cu_num_logits, sampled, width
            )
        return SamplerOutput(
            sampled_token_ids=tokens.view(-1, 1),
            logprobs_tensors=scores,
            num_nans=get_num_nans(logits) if self.compute_nans else None,
            num_sampled=sampled,
            num_rejected=rejected,
            sampling_mask_tensors=masks,
        )


def _finite_where_kept(result: rollcast.SampleResult, logits: torch.Tensor) -> torch.Tensor:
    """What vLLM makes masks from. It refuses greedy requests when it returns masks.

    `mask_ids` would not do: ties can overflow it, and the host cannot see that without waiting.
    """
    return torch.where(logits >= result.cutoffs.view(-1, 1), logits.new_zeros(()), -torch.inf)


class _Draw:
    """A result in vLLM's terms. To vLLM, a greedy row is whole and at temperature 1."""

    def __init__(
        self, result: rollcast.SampleResult, logits: torch.Tensor, temperatures: torch.Tensor
    ) -> None:
        self._result, self._logits = result, logits
        self._is_greedy = (temperatures == 0).view(-1, 1)
        self._temperatures = temperatures.view(-1, 1).masked_fill(self._is_greedy, 1.0)

    def processed_logits(self) -> torch.Tensor:
        is_cut = (self._logits < self._result.cutoffs.view(-1, 1)) & ~self._is_greedy
        return (self._logits / self._temperatures).masked_fill_(is_cut, -torch.inf)

    def processed_logprobs(self, tokens: torch.Tensor) -> Any:
        result, ids = self._result, tokens.view(-1, 1)
        over_all = result.logprobs.view(-1, 1)
        logprobs = chosen = torch.where(self._is_greedy, over_all, result.kept_logprobs.view(-1, 1))
        ranks = (self._logits >= self._logits.gather(1, ids)).sum(1)
        if result.top_ids is not None:
            places = torch.arange(result.top_ids.shape[1], device=ids.device)
            is_cut = (places >= result.kept_counts.view(-1, 1)) & ~self._is_greedy
            top = (result.top_logprobs - over_all + chosen).masked_fill(is_cut, -torch.inf)
            logprobs = torch.cat([chosen, top], 1)
            ids = torch.cat([ids, likeliest_ids(result, self._logits)], 1)
        return LogprobsTensors(ids, logprobs, ranks)
