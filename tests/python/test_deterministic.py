"""--enable-deterministic-inference: the same bits, whatever else runs or has run."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import models
from server import Server, generation

FLAG = "--enable-deterministic-inference"


def answer(server, body):
    reply = server.ok("/generate", body)
    return [
        reply["meta_info"][f"{k}_logprobs"] for k in ("input_token", "output_token", "output_top")
    ]


def requests(count, longest):
    chance = random.Random(0)
    shared = [chance.randrange(900) for _ in range(longest)]
    return [
        {
            **generation(
                shared[: chance.choice([0, 3, 70, longest])] + [i] * chance.randint(1, 9),
                max_new_tokens=chance.randint(1, 40),
                sampling_seed=i,
                top_p=0.9,
            ),
            "logprob_start_len": chance.choice([-1, -1, 0]),
        }
        for i in range(count)
    ]


def assert_same_under_load(server, bodies):
    alone = []
    for body in bodies:
        server.ok("/flush_cache")
        alone.append(answer(server, body))
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda body: answer(server, body), bodies * 2)) == alone * 2


@pytest.mark.parametrize(
    ("name", "dtype"), [("qwen3", "float32"), ("llama3", "bfloat16"), ("gpt2", "float16")]
)
def test_an_answer_is_the_same_alone_and_under_load(tmp_path, name, dtype):
    folder = models.save(models.make_model(name, 1), tmp_path)
    # The cache is small, so that it is compacted many times.
    with Server(folder, FLAG, "--dtype", dtype, "--max-total-tokens", 1000) as server:
        assert server.ok("/model_info")["sampling_backend"] == "cpu"
        assert_same_under_load(server, requests(30, 600))


def test_so_is_a_real_models():
    with Server(models.real_model(models.SMOLLM), FLAG) as server:
        assert_same_under_load(server, requests(6, 100))


def test_rescoring_an_answer_gives_the_logprobs_that_it_was_drawn_with(tiny):
    with Server(tiny.a_folder, FLAG) as server:
        reply = server.generate([5, 6, 7], max_new_tokens=100)
        assert models.largest_error(tiny.a, [5, 6, 7], reply) < 0.05
        body = generation([5, 6, 7, *reply["output_ids"]], max_new_tokens=0)
        rescored = answer(server, {**body, "logprob_start_len": 2})[0]
    assert rescored[1:] == reply["meta_info"]["output_token_logprobs"]
