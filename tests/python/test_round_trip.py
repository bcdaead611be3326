"""One running server goes from weights A to B to A, and agrees with transformers each time."""

import pytest
import torch
import transformers
from safetensors.torch import save_file

import conversion
import models
from server import Server

PROMPT = models.TEXTS[0] + models.TEXTS[6]


def assert_serves(server, model, other, version):
    reply = server.generate(PROMPT, temperature=0.7, top_p=0.9)
    prompt = reply["prompt_token_ids"]
    assert reply["meta_info"]["weight_version"] == version == server.version()
    assert models.largest_error(model, prompt, reply, 0.7) < 0.05
    assert models.largest_error(other, prompt, reply, 0.7) > 0.2
    assert server.checksums() == conversion.checksums(model)
    return reply["output_ids"], reply["meta_info"]["output_token_logprobs"]


def assert_round_trip(a, a_folder, b, b_folder):
    with Server(a_folder, "--dtype", "float32", "--max-total-tokens", 1024) as server:
        first = assert_serves(server, a, b, "default")
        server.updated(b_folder, "--weight-version", "B")
        assert_serves(server, b, a, "B")
        server.updated(a_folder, "--weight-version", "A")
        assert assert_serves(server, a, b, "A") == first


@pytest.mark.parametrize("name", models.TINY)
def test_a_tiny_model_of_each_architecture(name, tmp_path):
    a, b = models.make_model(name, 1), models.make_model(name, 2)
    a_folder = models.save(a, tmp_path / "a", models.TINY[name][2])
    b_folder = models.save(b, tmp_path / "b", max_shard_size="100KB")
    assert (b_folder / "model.safetensors.index.json").exists()
    assert_round_trip(a, a_folder, b, b_folder)


@pytest.mark.parametrize("hub_id", models.REAL)
def test_a_real_model(hub_id, tmp_path):
    folder = models.real_model(hub_id)
    load = transformers.AutoModelForCausalLM.from_pretrained
    a, b = load(folder, dtype=torch.float32), load(folder, dtype=torch.float32)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in b.parameters():
            parameter.mul_(1 + 0.05 * torch.randn(parameter.shape, generator=generator))
    b.save_pretrained(tmp_path)
    assert_round_trip(a, folder, b, tmp_path)


@pytest.mark.parametrize("name", ["llama2", "gpt2"])
@pytest.mark.parametrize("live", ["float32", "float16", "bfloat16"])
def test_every_float_type_converts_to_every_other(name, live, tmp_path):
    folder = models.save(models.make_model(name, 0).to(getattr(torch, live)), tmp_path / "start")
    with Server(folder, "--load-format", "dummy") as server:
        for seed, dtype in enumerate([torch.float32, torch.float16, torch.bfloat16]):
            model = models.make_model(name, seed).to(dtype)
            server.updated(models.save(model, tmp_path / str(seed)))
            assert server.checksums() == conversion.checksums(model, getattr(torch, live))
        reply = server.generate(PROMPT)
        exact = models.make_model(name, seed)
        exact.load_state_dict(model.state_dict())
        assert models.largest_error(exact, reply["prompt_token_ids"], reply) < 0.25


def test_the_smallest_training_step_is_not_lost(tiny, server, tmp_path):
    model = models.make_model("qwen3", 1)
    model.model.layers[1].mlp.up_proj.weight.data.view(torch.int32)[-1, -1] += 1
    server.updated(models.save(model, tmp_path))
    assert server.checksums() == conversion.checksums(model) != conversion.checksums(tiny.a)


@pytest.mark.parametrize("left_out", [["lm_head.weight"], ["model.embed_tokens.weight"], []])
def test_a_tied_head_follows_under_either_name_or_both(left_out, tmp_path):
    model = models.make_model("qwen2", 2)
    weights = {k: v.clone() for k, v in model.state_dict().items() if k not in left_out}
    save_file(weights, tmp_path / "new.safetensors")
    with Server(models.save(models.make_model("qwen2", 1), tmp_path / "a")) as server:
        server.updated(tmp_path / "new.safetensors")
        assert server.checksums() == conversion.checksums(model)


def test_a_partial_update_leaves_the_rest_and_an_untied_head_alone(tiny, server, tmp_path):
    save_file(
        {"model.embed_tokens.weight": tiny.b.model.embed_tokens.weight.data},
        tmp_path / "e.safetensors",
    )
    assert server.updated(tmp_path / "e.safetensors", "--partial")["tensors"] == 1
    new = conversion.checksums(tiny.b)["token_embd.weight"]
    assert server.checksums() == {**conversion.checksums(tiny.a), "token_embd.weight": new}
