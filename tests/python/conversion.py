"""What libllama's tensors should hold for a transformers model, worked out independently."""

import re

import torch
import xxhash

_NAMES = {
    "embed_tokens": "token_embd",
    "wte": "token_embd",
    "wpe": "position_embd",
    "lm_head": "output",
    "norm": "output_norm",
    "ln_f": "output_norm",
    "input_layernorm": "attn_norm",
    "ln_1": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "ln_2": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "attn.c_attn": "attn_qkv",
    "attn.c_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.c_fc": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.c_proj": "ffn_down",
}
_KEY = re.compile(r"(?:model\.|transformer\.)?(?:(?:layers|h)\.(\d+)\.)?(.+)\.(weight|bias)")


def checksums(model, dtype=torch.float32):
    result = {}
    for key, stored in model.state_dict().items():
        layer, module, kind = _KEY.fullmatch(key).groups()
        tensor = stored
        if model.config.model_type == "llama" and module.endswith(("q_proj", "k_proj")):
            halves = tensor.unflatten(0, (-1, 2, model.config.head_dim // 2))
            tensor = halves.transpose(1, 2).flatten(0, 2)
        if ".c_" in module and kind == "weight":
            tensor = tensor.T
        tensor = tensor.to(dtype if tensor.ndim == 2 else torch.float32).contiguous()
        name = f"{f'blk.{layer}.' if layer else ''}{_NAMES[module]}.{kind}"
        result[name] = xxhash.xxh3_128_hexdigest(tensor.view(torch.uint8).numpy().tobytes())
    return result
