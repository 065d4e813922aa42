"Time each call that users make, for each algorithm. Rows go to results/calls.csv and results/other_calls.csv."

import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

import rlnb

RESULTS = Path(__file__).parent / "results"
TASKS = dict.fromkeys(["PDQN", "MPDQN", "SPDQN"], "rlnb/Platform-v0")
TASKS |= dict.fromkeys(["DQN", "SACDiscrete", "PQN", "CQL"], "CartPole-v1")
Timings = Iterator[tuple[str, float]]


def time_once(call: Callable[[], Any]) -> float:
    return 1000 * timeit.timeit(call, number=1)


def time_milliseconds(call: Callable[[], Any], number: int = 1) -> float:
    call()
    return 1000 * statistics.median(timeit.repeat(call, number=number, repeat=3)) / number


def make_samples(agent: Any) -> dict[str, Any]:
    leading, space = (16, 16) if getattr(agent.config, "memory", None) else (256,), agent.action_space
    for size in leading:
        space = gym.vector.utils.batch_space(space, size)
    obs = np.random.default_rng(0).normal(size=(*leading, *agent.observation_space.shape))
    ones = np.ones(leading)
    samples = dict(obs=obs, next_obs=obs, action=space.sample(), reward=ones, terminated=0 * ones)
    if hasattr(agent, "distribution"):
        samples |= dict(returns=ones, advantage=obs[..., 0]) | agent.distribution(obs, samples["action"])
    return samples


def time_shared_calls(name: str, directory: str) -> Timings:
    algorithm, task = getattr(rlnb, name), TASKS.get(name, "Pendulum-v1")
    agent = algorithm(rlnb.A2C(task).record(2000), env=task) if algorithm.has_logs else algorithm(task)
    learn = partial(agent.learn, 16 if algorithm.has_logs else 1024, progress=False)
    yield "first learn", time_once(learn)
    yield "learn", time_milliseconds(learn)
    yield "evaluate", time_milliseconds(partial(agent.evaluate, 1))
    obs, samples = agent.observation_space.sample(), make_samples(agent)
    yield "act", time_milliseconds(lambda: agent.act(obs), 100)
    yield "update", time_milliseconds(lambda: agent.update(**samples), 10)
    yield "save", time_milliseconds(lambda: agent.save(directory))
    yield "load", time_milliseconds(lambda: rlnb.load(directory))


def time_other_calls(directory: str) -> Timings:
    env = gym.make("Pendulum-v1")
    agent, obs, action = rlnb.RDPG((env.observation_space, env.action_space)), env.reset()[0], np.zeros(1)
    yield "RDPG.actor_predict", time_milliseconds(lambda: agent.actor_predict(obs), 400)
    yield "RDPG.deposit", time_milliseconds(lambda: agent.deposit(obs, action, 0.0, obs), 400)
    agent.end_episode()
    yield "RDPG.train", time_milliseconds(agent.train, 100)
    yield "RDPG.soft_update_target", time_milliseconds(agent.soft_update_target, 300)
    for line in (
        "--help",
        "train PPO CartPole-v1 --steps 20000 --out ppo",
        "evaluate ppo",
        "export ppo ppo.tflite",
    ):
        command = [Path(sys.executable).with_name("rlnb"), *line.split()]
        yield (
            f"rlnb {line}",
            time_once(partial(subprocess.run, command, cwd=directory, check=True, capture_output=True)),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        tables = {
            "other_calls": pd.Series(dict(time_other_calls(scratch)), name="milliseconds"),
            "calls": pd.DataFrame(
                {name: dict(time_shared_calls(name, f"{scratch}/{name}")) for name in rlnb.ALGORITHMS}
            ).T,
        }
    for stem, table in tables.items():
        table.round(3).to_csv(RESULTS / f"{stem}.csv")
        print(table.round(2).to_string())
