"Sizes past the stated limits are refused quickly, and sizes below them cost no more than they must."

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from helpers import learn, make_small_agent

import rlnb
from rlnb.training.trainer import History

REFUSALS = """
import resource, signal, numpy as np, pytest, rlnb
from gymnasium.spaces import Box, Discrete
rlnb.PPO("CartPole-v1")
resource.setrlimit(resource.RLIMIT_AS, (12 * 10**9,) * 2)
frames, pendulum = (Box(0, 255, (84, 84, 4), np.uint8), Discrete(2)), "Pendulum-v1"
for algorithm, env, settings, message in [
    ("PPO", pendulum, dict(num_envs=10**7), "num_envs must be at most 65,536"),
    ("SAC", pendulum, dict(n_step=10**9), "n_step must be at most 10,000"),
    ("SAC", pendulum, dict(hidden=(10**6,) * 2), "hidden must be .* at most 65,536"),
    ("PPO", pendulum, dict(hidden=(50_000,) * 2), "hidden gives one layer must be at most 134,217,728"),
    ("SAC", pendulum, dict(hidden=(8000,) * 50), "Lower hidden"),
    ("RDPG", pendulum, dict(memory_size=10**6), "memory_size must be at most"),
    ("RDPG", pendulum, dict(burn_in=10**9), "burn_in must be at most"),
    ("SAC", pendulum, dict(train_steps=10**9), "train_steps must be at most"),
    ("PPO", pendulum, dict(num_envs=60_000, num_steps=10**6), "Lower num_envs or num_steps"),
    ("PPG", pendulum, dict(phase_rollouts=1000, num_steps=10**5), "Lower phase_rollouts"),
    ("DQN", frames, dict(train_batch_size=10**5), "Lower train_batch_size"),
    ("DQN", (Discrete(10**12), Discrete(2)), {}, "features in an observation must be at most"),
    ("DQN", (Discrete(2), Discrete(10**12)), {}, "size of an action must be at most"),
    ("IDQL", (Box(0, 1), Box(0, 1)), dict(candidates=10**9), "candidates must be at most"),
]:
    signal.alarm(20)
    with pytest.raises(ValueError, match=message):
        getattr(rlnb, algorithm)(env, **settings)
"""

# Prints the growth of the peak memory in saving and in loading, in units of the file's size.
STREAMING = """
import os, re, numpy as np, rlnb
from gymnasium.spaces import Box
def read_memory(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
def measure_growth(function):
    open("/proc/self/clear_refs", "w").write("5")
    before, result = read_memory("VmRSS"), function()
    print((read_memory("VmHWM") - before) / os.path.getsize("agent.npz"))
    return result
agent = rlnb.RDPG((Box(0, 255, (30_000,), np.uint8), Box(-1, 1)), hidden=(1,), memory_size=1, replay_buffer_size=20_000)
for step in range(5000):
    agent.deposit(frame := np.full(30_000, step % 251, np.uint8), [0], 0, frame)
    if step % 500 == 499:
        agent.end_episode()
measure_growth(lambda: agent.save("."))
loaded = measure_growth(lambda: rlnb.load("."))
assert (loaded.trainer.replay.get_contents()["next_obs/0"][:, 0, -1] == np.arange(5000) % 251).all()
"""


def run_script(script, directory):
    result = subprocess.run([sys.executable, "-c", script], cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_huge_sizes_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    run_script(REFUSALS, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_replay_of_300_mb_is_saved_and_loaded_in_chunks(tmp_path):
    saving, loading = map(float, run_script(STREAMING, tmp_path).split())
    assert saving < 0.25 and loading < 1.35


@pytest.mark.slow
def test_the_largest_n_step_learns():
    learn(agent := make_small_agent("DDPG", n_step=10_000, train_batch_size=2), 24)
    assert agent.state.update_step == 2


def test_learn_does_not_copy_a_long_history():
    learn(agent := make_small_agent("DDPG"), 200)
    agent.training_log.episodes = History(np.repeat(agent.training_log.episodes.rows(), 10**6))
    learn(agent, 200)
    tracemalloc.start()
    history = learn(agent, 200)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(history) == 10**6 + 2 and peak < 10**6


def test_whole_floats_are_accepted():
    config = rlnb.SACConfig(replay_buffer_size=1e5, hidden=[64.0, 64.0])
    assert repr((config.replay_buffer_size, config.hidden)) == "(100000, (64, 64))"


def test_the_cpu_is_the_default_device():
    assert all(
        "CPU" in weight.device for weight in make_small_agent("DDPG").actor_net.get_trainable_variables()
    )
    with pytest.raises(ValueError, match="device must be 'cpu' or 'gpu'"):
        make_small_agent("DDPG", device="cuda")
