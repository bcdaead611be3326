"""A tiny MiMo: a Qwen2 whose checkpoint also has a layer that drafts the next token."""

import json
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file

import models
from rollcast.engines.vllm import WorkerExtension

PREFIX = "model.mtp_layers.0."


def save_with_drafter(seed, folder):
    model = models.make_model("qwen2", seed, tie_word_embeddings=False, num_attention_heads=2)
    models.save(model, folder, "qwen")
    torch.manual_seed(seed)
    drafter = {
        name: torch.randn_like(t) / 5 for name, t in model.model.layers[0].state_dict().items()
    }
    drafter |= {f"{name}_layernorm.weight": torch.rand(64) for name in ("token", "hidden", "final")}
    drafter["input_proj.weight"] = torch.randn(64, 128) / 5
    weights = load_file(folder / "model.safetensors") | {PREFIX + n: t for n, t in drafter.items()}
    save_file({name: t.clone() for name, t in weights.items()}, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": ["MiMoForCausalLM"], "num_nextn_predict_layers": 1}
    (folder / "config.json").write_text(json.dumps(config))
    return SimpleNamespace(model=model, folder=folder, projection=drafter["input_proj.weight"])


class VllmInspector(WorkerExtension):
    def drafter_projection(self):
        (weight,) = (t for n, t in self.get_draft_model().named_parameters() if "input_proj" in n)
        return weight.tolist()
