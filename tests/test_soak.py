"Long sessions, and kills during checkpoints."

import gc
import json
import multiprocessing
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import learn, make_small_agent

import rlnb
from rlnb.graph.programs import Program


def read_megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def measure_repeated_learning(algorithm, env):
    "Memory after each 10 of 200 calls, and the traces after the first 10."
    agent, memory, traces, trace = getattr(rlnb, algorithm)(env), [], [], Program._trace
    Program._trace = lambda *arguments: traces.append(len(memory)) or trace(*arguments)
    for call, steps in enumerate(np.random.default_rng(0).integers(50, 300, 200), 1):
        learn(agent, steps)
        if call % 10 == 1:
            agent.evaluate(1 + call % 3), agent.act(agent.observation_space.sample())
        if call % 10 == 0:
            memory.append(read_megabytes())
    return dict(memory=memory, late_traces=sum(map(bool, traces)), traces=len(traces))


def measure_repeated_agents(algorithm, env):
    "Memory after each of 50 agents that learned, were evaluated and deployed, and were dropped."
    memory = []
    for seed in range(50):
        learn(agent := getattr(rlnb, algorithm)(env, seed=seed), 1100)
        agent.evaluate(1), agent.deploy().act(agent.observation_space.sample())
        del agent
        memory.append(read_megabytes())
    return dict(memory=memory)


def run_in_new_process(function, *arguments):
    script = f"import json, test_soak; print(json.dumps(test_soak.{function.__name__}(*{arguments})))"
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    return json.loads(result.stdout)


def compute_late_growth(memory):
    "Megabytes from the third quarter of the readings to the fourth."
    *_, third, fourth = np.array_split(memory, 4)
    return np.median(fourth) - np.median(third)


SOAK_CASES = [("RDPG", "rlnb/BlindPendulum-v0"), ("PPO", "CartPole-v1")]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm, env", SOAK_CASES)
def test_200_calls_of_learn(algorithm, env):
    found = run_in_new_process(measure_repeated_learning, algorithm, env)
    assert found["traces"] > found["late_traces"] == 0 and compute_late_growth(found["memory"]) < 5


@pytest.mark.slow
@pytest.mark.parametrize("algorithm, env", SOAK_CASES)
def test_50_agents(algorithm, env):
    assert compute_late_growth(run_in_new_process(measure_repeated_agents, algorithm, env)["memory"]) < 5


class ReportSteps(rlnb.Callback):
    def __init__(self, pipe):
        self.pipe = pipe

    def on_chunk_end(self, agent, metrics):
        self.pipe.send(agent.steps)


def train_until_killed(directory, pipe):
    learn(rlnb.load(directory), 10**9, callbacks=[rlnb.Checkpoint(directory, every=10), ReportSteps(pipe)])


@pytest.mark.slow
def test_50_kills_never_lose_the_last_checkpoint(tmp_path):
    "Each trainer resumes from what the one before left. The end equals a run that was never killed."
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["rlnb.agents.ddpg", "pytest"])
    unbroken, rng, caught_writing = (
        make_small_agent("DDPG", replay_buffer_size=10_000),
        np.random.default_rng(0),
        0,
    )
    unbroken.save(tmp_path)
    for _ in range(50):
        reports, pipe = processes.Pipe(duplex=False)
        with reports:
            with pipe:
                (trainer := processes.Process(target=train_until_killed, args=(tmp_path, pipe))).start()
            confirmed = reports.recv()
            time.sleep(rng.uniform(0, 0.1))
            trainer.kill(), trainer.join()
            with suppress(EOFError):
                while True:
                    confirmed = reports.recv()
        caught_writing += any(tmp_path.glob(".*.partial"))
        survivor = rlnb.load(tmp_path)
        assert trainer.exitcode == -9 and survivor.steps in (confirmed, confirmed + 10)
    learn(unbroken, survivor.steps)
    print(f"{caught_writing} of 50 kills came in the middle of a write")
    assert survivor.state == unbroken.state and caught_writing >= 5
