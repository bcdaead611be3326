"""Streaming clients across many updates, some of which are killed half-way."""

import itertools
import json
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import models
import rollcast
from processes import resident_bytes
from server import Server

CLIENTS = 32
UPDATES = 100


def stream_until(done, server, seed):
    """Each answer's prompt, and (token, logprob, version) for as much of it as came."""
    chance, answers = random.Random(seed), []
    while not done.is_set():
        prompt = [chance.randrange(900) for _ in range(chance.randint(1, 20))]
        settings = {"max_new_tokens": chance.randint(20, 150), "ignore_eos": True}
        body = {"input_ids": prompt, "sampling_params": settings, "return_logprob": True}
        with server.open("/generate", {**body, "stream": True}) as response:
            lines = response.read().splitlines()
        if response.status == 503:
            time.sleep(0.02)
            continue
        assert (response.status, lines[-2]) == (200, b"data: [DONE]")
        events = [line for line in lines if line.startswith(b'data: {"meta_info"')]
        if events:
            answers.append((prompt, json.loads(events[-1][6:])))
    return answers


def test_no_token_comes_from_a_mixed_model_and_memory_stays_flat(tiny):
    weights = {"a": tiny.a, "b": tiny.b}
    done, memory = threading.Event(), []
    with (
        Server(tiny.a_folder, "--weight-version", "a-start") as server,
        rollcast.Pusher(server.url) as pusher,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        clients = [pool.submit(stream_until, done, server, seed) for seed in range(CLIENTS)]
        try:
            for step, name in zip(range(UPDATES), itertools.cycle("ba")):
                drawn = server.metric("generation_tokens_total")
                while server.metric("generation_tokens_total") < drawn + 5 * CLIENTS:
                    time.sleep(0.005)
                if step % 7 == 3:
                    folder = getattr(tiny, f"{name}_folder")
                    command = [
                        "failing_update",
                        folder,
                        server.url,
                        "load",
                        str(signal.SIGKILL.value),
                    ]
                    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
                    server.await_metric('weight_updates_total{outcome="failed"}', step // 7 + 1)
                    assert server.call("/health")[0] == 503
                pusher.push(weights[name].state_dict(), version=f"{name}-{step}")
                memory.append(resident_bytes(server.process.pid) / 2**20)
        finally:
            done.set()
        answers = [answer for client in clients for answer in client.result()]

    spanning = 0
    for prompt, reply in answers:
        meta, output = reply["meta_info"], reply["output_ids"]
        rows = {name: models.logprobs(model, prompt, output) for name, model in weights.items()}
        spans = meta["weight_versions"]
        writers = [span["version"][0] for span in spans for _ in range(span["start"], span["end"])]
        scored = zip(writers, meta["output_token_logprobs"], strict=True)
        for i, (writer, (logprob, token, _)) in enumerate(scored):
            assert abs(rows[writer][i, token].item() - logprob) < 0.01
        spanning += len(spans) > 1
    assert spanning > CLIENTS
    print(f"{len(answers)} answers, {spanning} across updates; MB: {memory[24::25]}")
    assert min(memory[-20:]) < max(memory[20:40]) + 5
