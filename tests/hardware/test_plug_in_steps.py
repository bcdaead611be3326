"""The plug-ins' steps on torch's devices, with stand-ins for the engines. Some run on the CPU."""

import gc
import time

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import engine_stand_ins as batch
import rollcast
from engine_stand_ins import KINDS, make_step

REPORT = "Rows of logits had a NaN"
SEEDED = [kind for kind in KINDS if kind != "sglang-unseeded"]
ORDINARY = ["sglang-unseeded", "sglang-seeded", "vllm-plain"]


@pytest.fixture(params=["cpu", "cuda", "xpu"])
def device(request):
    if not getattr(torch, request.param).is_available():
        pytest.skip(f"torch has no {request.param} device")
    return request.param


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("torch has no cuda device")
    return "cuda"


def synchronize(device):
    getattr(torch, device).synchronize()


def warmed_up(kind, device):
    step = make_step(kind, device)
    for _ in range(3):
        step()
    synchronize(device)
    return step


def drawn_directly(step, **asked):
    """On the CPU, from each row's own settings."""
    settings = (batch.TEMPERATURES, batch.TOP_KS, batch.TOP_PS, batch.MIN_PS, batch.SEEDS)
    return rollcast.sample(step.logits.cpu(), *settings, batch.POSITIONS, step.order, **asked)


def assert_as_on_the_cpu(found, kind):
    expected = make_step(kind, "cpu")()
    for output in (found, expected):  # Which tokens of no chance fill a list is up to torch.
        if "next_token_top_logprobs_idx" in output:
            output["next_token_top_logprobs_idx"][batch.SPARSE_ROW][2:] = 0
        if kind == "vllm-top-logprobs":
            output["logprobs_tensors"][0][batch.SPARSE_ROW, 3:] = 0
    # Only these pass through torch's own softmax or division.
    tolerance = 1e-5 if kind in ("sglang-deterministic", "vllm-token-ids") else 0
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_device=False)


@pytest.mark.parametrize("name", SEEDED)
def test_a_seeded_step_gives_the_cpus_results(device, name):
    step = make_step(name, device)
    output = step()
    assert output["tokens"].tolist() == drawn_directly(step).tokens.tolist()
    assert_as_on_the_cpu(output, name)


def test_top_logprobs_are_filled_up_with_distinct_tokens_of_no_chance(device):
    sglang = make_step("sglang-top-logprobs", device)()["next_token_top_logprobs_idx"]
    vllm = make_step("vllm-top-logprobs", device)()["logprobs_tensors"][0][:, 1:]
    assert [len(ids) for ids in sglang] == batch.TOP_COUNTS
    for ids in (sglang[batch.SPARSE_ROW].tolist(), vllm[batch.SPARSE_ROW].tolist()):
        assert ids[:2] == batch.SPARSE_IDS[::-1]
        assert len(set(ids)) == 5
        assert min(ids) >= 0


def test_vllms_masks_are_the_kept_sets(device):
    step = make_step("vllm-masks", device)
    step.logits[0, 100:200] = 50  # More ties than any top-k in the batch.
    masks, direct = step()["sampling_mask_tensors"], drawn_directly(step, mask_cap=batch.VOCAB)
    for row in (0, 2, 3, 4, 5):
        kept = direct.mask_ids[row, : direct.kept_counts[row]]
        assert masks[row].nonzero().view(-1).tolist() == sorted(kept.tolist())


def test_unseeded_rows_differ_and_ranks_with_one_torch_seed_draw_alike(device):
    def draws(seed):
        step = make_step("sglang-unseeded", device)
        step.logits.zero_()
        torch.manual_seed(seed)
        return [step()["tokens"].tolist() for _ in range(4)]

    first = draws(1)
    assert first == draws(1) != draws(2)
    assert len({token for tokens in first for token in tokens}) > 16  # One row is greedy.


@pytest.mark.parametrize("name", ["sglang-unseeded", "vllm-plain"])
def test_an_invalid_row_is_reported_with_no_further_step(device, name, caplog):
    step = warmed_up(name, device)
    step.sampler.invalid_rows.report()
    assert REPORT not in caplog.text
    step.logits[2, 77] = torch.nan
    assert step()["tokens"][2] == 0
    deadline = time.monotonic() + 60
    while REPORT not in caplog.text and time.monotonic() < deadline:
        time.sleep(0.05)
    step.sampler.invalid_rows.report()
    assert caplog.text.count(REPORT) == 1


@pytest.mark.parametrize("name", KINDS)
def test_a_step_never_waits_for_the_device(cuda, name):
    step = warmed_up(name, cuda)
    torch.cuda._sleep(1 << 30)  # In cycles. It also shows the waits that torch does not know of.
    (slept := torch.cuda.Event()).record()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not slept.query()


def captured(step):
    gc.collect()  # Freeing an earlier test's pinned memory would record an event in the graph.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = step()
    return graph, output


# Token ids come as lists on the host, which `sample` refuses in a graph.
@pytest.mark.parametrize("name", [kind for kind in SEEDED if kind != "sglang-token-ids"])
def test_a_step_replays_in_a_graph(cuda, name):
    step = warmed_up(name, cuda)
    logits = step.logits.clone()
    graph, output = captured(step)
    for rows in (torch.zeros_like(logits), logits):
        step.logits.copy_(rows)
        graph.replay()
    assert_as_on_the_cpu(output, name)


def test_unseeded_replays_differ_and_an_invalid_one_among_them_is_reported(cuda, caplog):
    step = warmed_up("sglang-unseeded", cuda)
    graph, output = captured(step)
    tokens = set()
    for value in (0, torch.nan, 0, 0, 0):
        step.logits.fill_(value)
        graph.replay()
        tokens.update(output["tokens"].tolist())
    assert len(tokens) > 16
    step.sampler.invalid_rows.report()
    assert caplog.text.count(REPORT) == 1


def launches_of(call):
    """The names of the kernels and copies that ran on the device."""
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize()
    return [event.name for event in profiler.events() if event.device_type.name == "CUDA"]


@pytest.mark.parametrize("name", KINDS)
def test_the_launches_of_a_step(cuda, name, capsys):
    step = warmed_up(name, cuda)
    if not launches_of(step.logits.neg):
        pytest.skip("torch's profiler cannot see this device")
    launches = launches_of(step)
    ours = [launch for launch in launches if "rollcast" in launch]
    with capsys.disabled():
        print(f"\n{name}: {len(launches)} launches and copies, {len(ours)} of them the call's")
    assert 1 <= len(ours) <= 3, launches
    if name in ORDINARY:
        assert len(launches) - len(ours) <= (5 if name == "vllm-plain" else 1), launches


@pytest.mark.parametrize("name", ORDINARY)
def test_many_steps_in_a_row_draw_as_one_does(device, name, capsys):
    """It prints the host's time, which on a GPU leaves out the kernels'."""
    step, times, tokens = warmed_up(name, device), [], []
    for _ in range(200):
        start = time.perf_counter()
        output = step()
        times.append(time.perf_counter() - start)
        tokens.append(output["tokens"].clone())
    rows = [1] if name == "sglang-unseeded" else slice(None)  # Row 1 is greedy.
    assert (torch.stack(tokens).cpu() == drawn_directly(step).tokens)[:, rows].all()
    if device != "cpu":
        with capsys.disabled():
            print(f"\n{name} on {device}: {sorted(times)[100] * 1e6:.0f} us of the host's, median")
