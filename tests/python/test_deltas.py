"""`rollcast diff`, `rollcast patch` and `rollcast update --delta`."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import deserialize
from safetensors.torch import load_file, save_file

import conversion
import delta_reference
import rollcast
from processes import eventually, failed, job_variables, succeeded
from server import Server
from server import rollcast as command

GOLDEN = Path(__file__).with_name("golden")
GOLDEN_SUMS = {"config.json": "10c8458aac5a02d4", "model.safetensors": "a2bcfefa512d0b29"}
BITS = {"BOOL": 8, "U8": 8, "I16": 16, "U32": 32, "I64": 64, "F16": 16, "BF16": 16, "F32": 32}
BITS |= {"F64": 64, "C64": 64, "F8_E4M3": 8, "F8_E5M2": 8, "F8_E8M0": 8, "F6_E2M3": 6, "F4": 4}


def contents(path):
    if path.is_file():
        return {"": path.read_bytes()}
    return {str(f.relative_to(path)): f.read_bytes() for f in path.rglob("*") if f.is_file()}


def stepped(weights, seed):
    """One value in fifty moves to a neighbour."""
    chance = torch.Generator().manual_seed(seed)

    def step(tensor):
        draws = torch.randint(100, tensor.shape, generator=chance)
        steps = (draws == 0).short() - (draws == 1).short()
        return (tensor.view(torch.int16) + steps).view(tensor.dtype)

    return {name: step(tensor) for name, tensor in weights.items()}


@pytest.fixture
def chain(tmp_path):
    """Three versions, 0 to 2, and the deltas 01 and 12."""
    chance = torch.Generator().manual_seed(0)
    shapes = {"large": (1500, 1000), "small": (7,), "scalar": (), "empty": (0, 3)}
    weights = {n: torch.randn(shape, generator=chance).bfloat16() for n, shape in shapes.items()}
    for version in range(3):
        save_file(weights := stepped(weights, version), tmp_path / str(version))
    for old, new in ("01", "12"):
        rollcast.diff(tmp_path / old, tmp_path / new, tmp_path / (old + new))
    return tmp_path


def refusal(folder, *arguments):
    """The error of a command that must leave the folder as it was."""
    before = sorted(folder.iterdir()), contents(folder)
    result = command(*arguments, cwd=folder)
    assert result.returncode == 1, result.stderr
    assert (sorted(folder.iterdir()), contents(folder)) == before
    return result.stderr


def write_raw(path, tensors):
    header, data = {}, b""
    for name, (dtype, count, values) in tensors.items():
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": dtype, "shape": [count], "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@st.composite
def versions(draw):
    old, new = {}, {}
    for name in draw(st.lists(st.text(max_size=5), min_size=1, max_size=6, unique=True)):
        dtype, count = draw(st.sampled_from(sorted(BITS))), 4 * draw(st.integers(0, 40))
        size = count * BITS[dtype] // 8
        values = bytearray(draw(st.binary(min_size=size, max_size=size)))
        if not old or draw(st.integers(0, 5)):
            old[name] = (dtype, count, bytes(values))
        for at, byte in draw(st.lists(st.tuples(st.integers(0, 1300), st.integers(0, 255)))):
            values[at : at + 1] = [byte] if at < size else []
        if not new or draw(st.integers(0, 5)):
            new[name] = (dtype, count, values) if draw(st.integers(0, 5)) else ("U8", size, values)
    return old, dict(draw(st.permutations(list(new.items()))))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(versions())
def test_any_tensors_come_back_and_the_format_is_as_documented(tmp_path_factory, pair):
    old, new, delta, out = (tmp_path_factory.mktemp("d") / "file" for _ in range(4))
    write_raw(old, pair[0])
    write_raw(new, pair[1])
    assert rollcast.diff(old, new, delta) == rollcast.patch(old, delta, out)
    assert contents(out) == contents(new)
    old_tensors = {name: values for name, (_, _, values) in pair[0].items()}
    assert delta_reference.restore(delta.read_bytes(), old_tensors, {}) == contents(new)


def test_a_delta_of_version_1_still_opens(tmp_path):
    old, delta = GOLDEN / "old.safetensors", GOLDEN / "version-1.delta"
    report = rollcast.patch(old, delta, tmp_path / "new")
    files = contents(tmp_path / "new")
    assert {name: xxhash.xxh3_64_hexdigest(data) for name, data in files.items()} == GOLDEN_SUMS
    assert report.result == "265f8c20c3dced398d7bd63408d80953"
    old_tensors = {name: tensor["data"] for name, tensor in deserialize(old.read_bytes())}
    assert delta_reference.restore(delta.read_bytes(), old_tensors, {}) == files


def test_a_folder_comes_back_whole_however_it_was_sharded(tiny, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new é"
    tiny.a.save_pretrained(old)
    tiny.a.save_pretrained(new, max_shard_size=50_000)
    assert len(list(new.glob("*.safetensors"))) > 2
    for folder in (old, new):
        (folder / "tokenizer.json").write_bytes(bytes(range(256)) * 6000)
    for name in ("templates/tools.jinja", ".gitattributes", "stale.safetensors", ".git/HEAD"):
        (new / name).parent.mkdir(exist_ok=True)
        (new / name).write_text(name)
    (new / "empty").touch()
    (new / "link").symlink_to("config.json")
    expected = {name: data for name, data in contents(new).items() if name != ".git/HEAD"}

    made = command("diff", old, f"{new}/", "-o", new / "inside", "--json")
    report = json.loads(made.stdout)
    assert report["base"] == report["result"]
    assert report["delta_bytes"] == (new / "inside").stat().st_size < 20_000
    assert report["bytes"] == sum(map(len, expected.values()))
    assert report["result"] in command("patch", old, new / "inside", "-o", f"{old}2/").stdout
    assert contents(tmp_path / "old2") == expected

    patching = ["patch", old, new / "inside", "-o", "out"]
    (old / "tokenizer.json").write_bytes(bytes(256 * 6000))
    assert "'tokenizer.json'" in refusal(tmp_path, *patching)
    (old / "tokenizer.json").unlink()
    assert "the delta takes a file from its base: cannot open" in refusal(tmp_path, *patching)


def test_a_chain_of_200_ends_as_the_trainer_does(tiny, server, tmp_path):
    trained, copies, deltas = ([tmp_path / f"{kind}{i}" for i in range(201)] for kind in "tcd")
    weights = load_file(tiny.b_folder / "model.safetensors")
    for path in (trained[0], copies[0]):
        save_file(weights, path)
    reports = []
    for i in range(200):
        name = sorted(weights)[i % len(weights)]
        weights[name] = weights[name].index_fill(0, torch.tensor(i % 7), i / 999)
        save_file(weights, trained[i + 1])
        reports.append(rollcast.diff(trained[i], trained[i + 1], deltas[i]))
        rollcast.patch(copies[i], deltas[i], copies[i + 1])
    assert contents(copies[200]) == contents(trained[200]) != contents(trained[0])
    assert [report.base for report in reports[1:]] == [report.result for report in reports[:-1]]

    server.updated(trained[0], "--delta", *deltas[:200])
    through_deltas = server.checksums()
    server.updated(trained[200])
    assert server.checksums() == through_deltas


def test_an_engine_is_untouched_by_a_delta_that_does_not_fit(tiny, server, tmp_path):
    delta = tmp_path / "delta"
    rollcast.diff(tiny.a_folder, tiny.b_folder, delta)
    assert "already applied" in server.update(tiny.a_folder, "--delta", delta, delta).stderr
    assert (server.version(), server.checksums()) == ("A", conversion.checksums(tiny.a))

    server.updated(tiny.a_folder, "--delta", delta)
    assert server.checksums() == conversion.checksums(tiny.b)


def test_each_rank_of_a_job_decodes_its_share(tiny, server, tmp_path, processes):
    rollcast.diff(tiny.a_folder, tiny.b_folder, tmp_path / "delta")

    def ranks(base):
        flags = ["--checkpoint-path", base, "--delta", tmp_path / "delta"]
        flags += ["--inference-parallel-size", 1]
        return [
            processes.start("rollcast", "update", *flags, "--endpoint", engine.url, **job)
            for engine, job in zip((server, second), job_variables(2), strict=True)
        ]

    with Server(tiny.a_folder, "--device", "cpu:1") as second:
        for rank in ranks(tiny.b_folder):
            assert "already applied" in failed(rank)
        assert server.checksums() == second.checksums() == conversion.checksums(tiny.a)
        for rank in ranks(tiny.a_folder):
            succeeded(rank)
        assert server.checksums() == second.checksums() == conversion.checksums(tiny.b)


def test_a_delta_fits_only_its_base_and_only_once(chain):
    assert "tensor 'large': the delta is already applied" in refusal(
        chain, "patch", "1", "01", "-o", "out"
    )
    for base, delta in (("0", "12"), ("2", "01")):
        assert "made from other values" in refusal(chain, "patch", base, delta, "-o", "out")
    weights = load_file(chain / "0")
    save_file(weights | {"small": torch.zeros(8)}, chain / "other")
    message = "tensor 'small' is BF16 [7] in its base, and F32 [8] in this one"
    assert message in refusal(chain, "patch", "other", "01", "-o", "out")
    save_file({"large": weights["large"]}, chain / "other")
    assert "and this one does not" in refusal(chain, "patch", "other", "01", "-o", "out")


def replaced(data, at, part):
    return data[:at] + part + data[at + len(part) :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda _: b"", "it is empty"),
        (lambda d: d[:5], "it is cut short"),
        (lambda d: d[:-1], "it is cut short"),
        (lambda d: d + d, "it is too long"),
        (lambda d: d[1:], "it is not a delta"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda d: replaced(d, 8, b"\2"), "its format is version 2"),
        (lambda d: replaced(d, 44, b"\xff" * 8), "it is cut short"),
        (lambda d: replaced(d, 52, b"\xff" * 8), "the limit is"),
        (lambda d: replaced(d, 12, bytes(4)), "it is damaged"),
        (lambda d: replaced(d, 28, bytes(4)), "it is damaged"),
        (lambda d: replaced(d, len(d) - 9, bytes(4)), "it is damaged"),
        (lambda d: replaced(d, 90, bytes(4)), "the delta is damaged"),
        (lambda d: replaced(d, len(d) // 2, bytes(4)), "tensor 'large': the delta is damaged"),
    ],
)
def test_a_damaged_delta_is_refused(chain, damage, cause):
    (chain / "bad").write_bytes(damage((chain / "01").read_bytes()))
    message = refusal(chain, "patch", "0", "bad", "-o", "out")
    assert "'bad'" in message
    assert cause in message


@pytest.mark.parametrize(
    "name", [b"../escape", b"/a/escape", b"a/./scape", b"a//escape", b"\0" * 9]
)
def test_a_delta_writes_nothing_outside_its_folder(chain, name):
    (chain / "new").mkdir()
    shutil.copy(chain / "1", chain / "new/model.safetensors")
    (chain / "new/123456789").touch()
    rollcast.diff(chain / "0", chain / "new", chain / "good")
    data = (chain / "good").read_bytes().replace(b"123456789", name)
    index = data[-int.from_bytes(data[52:60], "little") :]
    check = xxhash.xxh3_128_digest(data[12:28] + xxhash.xxh3_128_digest(index))
    (chain / "bad").write_bytes(replaced(data, 60, check))
    assert "is not a file within its folder" in refusal(chain, "patch", "0", "bad", "-o", "out")


def test_nothing_is_replaced(chain):
    (chain / "dangling").symlink_to("nowhere")
    for output in ("0", "01", "dangling", "."):
        assert "exists already" in refusal(chain, "diff", "0", "1", "-o", output)
        assert "exists already" in refusal(chain, "patch", "0", "01", "-o", output)
    assert "cannot write 'no/out'" in refusal(chain, "diff", "0", "1", "-o", "no/out")
    with pytest.raises(rollcast.InvalidInputError, match="NUL"):
        rollcast.diff(chain / "0", chain / "1", f"{chain}/a\0b")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("diff 0 1", "No space left on device"), ("patch 0 01", "and the disk has 8192 free")],
)
def test_a_full_disk_leaves_nothing_behind(chain, arguments, cause):
    (chain / "disk").mkdir()
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], check=False).returncode != 0:
        pytest.skip("user namespaces cannot be made here")
    script = f"mount -t tmpfs -o size=8k none disk; ! rollcast {arguments} -o disk/out; ls -A disk"
    result = subprocess.run(
        [*private, "sh", "-ec", script], cwd=chain, capture_output=True, text=True, check=True
    )
    assert result.stdout == ""
    assert cause in result.stderr


def test_an_interrupt_leaves_nothing_behind(tmp_path, processes):
    size = 1 << 40  # A sparse file, which takes no room and far too long.
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    huge = tmp_path / "huge"
    huge.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(huge, 8 + len(header) + size)
    process = processes.start("rollcast", "diff", huge, huge, "-o", tmp_path / "out")
    eventually(lambda: list(tmp_path.glob(".rollcast-*")))
    process.send_signal(signal.SIGINT)
    assert "interrupted" in failed(process)
    assert list(tmp_path.iterdir()) == [huge]
