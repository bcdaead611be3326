"""Requests to a running SGLang."""

import models
import real_engines
from oracle import PROMPT, TOLERANCE

ROLLCAST = ("--sampling-backend", "rollcast")


def start(folder, *flags, **options):
    return real_engines.sglang(folder, "--dtype", "float32", *flags, **options)


def generation(fields=(), **sampling):
    return {
        "input_ids": PROMPT,
        "sampling_params": {"max_new_tokens": 8, "ignore_eos": True, **sampling},
        "return_logprob": True,
        "top_logprobs_num": 5,
        **dict(fields),
    }


def generate(engine, fields=(), **sampling):
    return engine.ok("/generate", generation(fields, **sampling))


def serves(engine, model):
    return models.largest_error(model, PROMPT, generate(engine, temperature=0)) < TOLERANCE
