"""Our reader against files that the `safetensors` library wrote."""

import json
import subprocess

import torch
from safetensors import safe_open
from safetensors.torch import save_file

DTYPES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e5m2 float8_e8m0fnu float8_e4m3fnuz
float8_e5m2fnuz float4_e2m1fn_x2"""


def test_every_dtype_that_torch_can_save(tmp_path):
    generator = torch.Generator().manual_seed(0)
    raw = {
        name: torch.randint(
            2 if name == "bool" else 256, (3, 24), dtype=torch.uint8, generator=generator
        )
        for name in DTYPES.split()
    }
    path = tmp_path / "all.safetensors"
    save_file(
        {name: data.view(getattr(torch, name)) for name, data in raw.items()}, path, {"a": "b"}
    )
    with safe_open(path, "pt") as theirs:
        expected = {
            name: [
                theirs.get_slice(name).get_dtype(),
                theirs.get_slice(name).get_shape(),
                data.flatten().tolist(),
            ]
            for name, data in raw.items()
        }
    assert json.loads(subprocess.check_output(["dump_checkpoint", path])) == expected
