"""Starting the server with bad input, hub ids, and the demo."""

import json
import os
import re
import shutil
from types import SimpleNamespace

import pytest

import models
from server import Server, rollcast


def edit(name, **changes):
    def change(folder):
        (folder / name).write_text(
            json.dumps({**json.loads((folder / name).read_text()), **changes})
        )

    return change


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "is not a folder"),
        (edit("config.json", model_type="mamba"), "the architecture 'mamba' is not supported"),
        (edit("config.json", quantization_config={"bits": 4}), "'quantization_config'"),
        (edit("config.json", rope_parameters={"rope_type": "yarn"}), "RoPE scaling of type 'yarn'"),
        (edit("config.json", hidden_size="64"), "config.json': 'hidden_size' must be an integer"),
        (edit("config.json", num_key_value_heads=3), "cannot share 3 key-value heads"),
        (
            edit("config.json", intermediate_size=32),
            "the model has [64, 32], the checkpoint has [64, 96]",
        ),
        (edit("config.json", vocab_size=10), "the model's vocab_size is 10"),
        (edit("tokenizer.json", pre_tokenizer={"type": "Whitespace"}), "Whitespace"),
        (
            lambda folder: (folder / "config.json").write_text("{'a': 1}"),
            "config.json': malformed JSON",
        ),
        (lambda folder: (folder / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no .safetensors file"),
        (lambda folder: os.truncate(folder / "model.safetensors", 9999), "it is truncated"),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(tiny, tmp_path, damage, cause):
    folder = shutil.copytree(tiny.a_folder, tmp_path / "model")
    damage(folder)
    result = rollcast("serve", "--model", folder, "--port", 0)
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--device", "cuda"], "libllama has no device 'CUDA0', only 'CPU'"),
        (["--sampling-backend", "flashinfer"], "'cuda' runs on cuda, not on the device 'cpu'"),
        (["--dtype", "int8"], "the dtype 'int8' is not supported"),
        (["--context-length", 5000], "the model has 4096 positions"),
    ],
)
def test_a_bad_flag_is_refused_with_its_cause(tiny, flags, cause):
    result = rollcast("serve", "--model", tiny.a_folder, "--port", 0, *flags)
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_taken_port_is_refused(tiny, server):
    result = rollcast("serve", "--model", tiny.a_folder, "--port", server.port)
    assert result.returncode == 1
    assert f"'127.0.0.1:{server.port}': the port is taken" in result.stderr


def test_dummy_weights_need_no_checkpoint(tiny, tmp_path):
    ignore = shutil.ignore_patterns("*.safetensors")
    with Server(
        shutil.copytree(tiny.a_folder, tmp_path / "a é", ignore=ignore), "--load-format=dummy"
    ) as server:
        assert len(server.generate("a")["output_ids"]) == 12


def test_a_name_that_is_neither_a_path_nor_on_the_hub():
    result = rollcast(
        "update", "--checkpoint-path=out/step-7", env={**os.environ, "HF_HUB_OFFLINE": "1"}
    )
    assert result.returncode == 1
    assert (
        "'out/step-7' is not a local path, and the Hugging Face hub did not give it"
        in result.stderr
    )


@pytest.mark.parametrize("name", ["out/step-7", "x" * 300 + ".safetensors"])
def test_a_missing_path_in_a_local_folder_never_goes_to_the_hub(tmp_path, name):
    (tmp_path / "out").mkdir()
    result = rollcast("update", "--checkpoint-path", name, cwd=tmp_path)
    assert result.stderr.startswith(f"rollcast: cannot open '{name}'")


@pytest.fixture
def hub(tiny, tmp_path):
    """A stand-in for the hub's client. It has the tiny model as GPT-2, and notes what is asked."""
    asked = tmp_path / "asked"
    (tmp_path / "huggingface_hub.py").write_text(f"""
def snapshot_download(name, allow_patterns):
    with open({str(asked)!r}, "a") as log:
        print(name, "model.safetensors" in allow_patterns, file=log)
    if name != "openai-community/gpt2":
        raise OSError("403")
    return {str(tiny.a_folder)!r}
""")
    variables = {**os.environ, "PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    return SimpleNamespace(variables=variables, asked=asked)


@pytest.mark.parametrize("name", [None, "mine"])
def test_the_demo_falls_back_to_gpt2_and_says_so(hub, name):
    result = rollcast("demo", *(["--served-model-name", name] if name else []), env=hub.variables)
    assert result.returncode == 0, result.stderr
    assert "did not give it: 403\nrollcast: using openai-community/gpt2 instead" in result.stderr
    assert f"'{name or 'openai-community/gpt2'}' starts with random weights" in result.stdout


def test_the_demo_asks_for_a_folder_when_it_can_download_nothing():
    result = rollcast("demo", env={**os.environ, "ROLLCAST_PYTHON": "/no/python"})
    assert result.returncode == 1
    assert re.search(r"needs --model DIR: .*'/no/python' did not answer", result.stderr)


@pytest.mark.parametrize(
    "arguments",
    [
        ["demo", "--bogus"],
        ["demo", "--model"],
        ["demo", "--prompt", ""],
        ["serve", "--model=a/b", "--port=-1"],
        ["update", "--checkpoint-path", "a/b", "--bogus"],
    ],
)
def test_wrong_usage_is_refused_before_any_download(hub, arguments):
    result = rollcast(*arguments, env=hub.variables)
    assert (result.returncode, hub.asked.exists()) == (2, False)
    assert result.stderr.startswith("rollcast: ")


@pytest.mark.parametrize(("flags", "weights"), [([], True), (["--load-format=dummy"], False)])
def test_a_hub_id_names_the_model_and_its_weights_come_only_if_read(hub, flags, weights):
    with Server("openai-community/gpt2", *flags, env=hub.variables) as server:
        assert server.ok("/v1/models")["data"][0]["id"] == "openai-community/gpt2"
    assert hub.asked.read_text() == f"openai-community/gpt2 {weights}\n"


def test_the_demo_goes_from_nonsense_to_english():
    models.real_model("openai-community/gpt2")
    result = rollcast("demo")
    assert result.returncode == 0, result.stderr
    before, after = re.findall(r"^   Reinforcement learning is(.*)", result.stdout, re.MULTILINE)
    common = {"the", "a", "an", "of", "to", "and", "in", "is", "that"}
    assert (
        sum(word in common for word in before.split())
        < 3
        < sum(word in common for word in after.split())
    )
    assert re.search(r"version +trained\n.* GB/s\n.* µs per token", result.stdout)
