"Steps a second at sizes that nothing was tuned to: `sizes.py [TEXT ...]`. Rows go to results/sizes.csv."

import statistics
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces

import rlnb

RESULTS = Path(__file__).parent / "results/sizes.csv"


class ConstantEnv(gym.Env):
    "Shows one observation, so that nearly all the time is rlnb's."

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, space: gym.Space, length: int = 200, pause: float = 0) -> None:
        self.observation_space, self.obs, self.length, self.pause = space, space.sample(), length, pause

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        self.time = 0
        return self.obs, {}

    def step(self, action: np.ndarray) -> tuple:
        self.time += 1
        if self.pause:
            time.sleep(self.pause)
        return self.obs, float(action[0]), False, self.time == self.length, {}


BOX = spaces.Box(-1, 1, (11,))
DICT = spaces.Dict(position=BOX, gear=spaces.Discrete(5), lamps=spaces.MultiBinary(3))
IMAGE = spaces.Box(0, 255, (64, 64, 3), np.uint8)
ODD, WIDE = dict(hidden=(93, 37), train_batch_size=101), dict(num_envs=1024, num_steps=16)


def make_full_replay_settings(size: int) -> dict[str, int]:
    return dict(num_envs=64, train_interval=64, replay_buffer_size=size, warmup_steps=size)


CASES = {  # Algorithm, environment, steps in an interval, settings
    "PPO, 1 environment": ("PPO", "CartPole-v1", 2048, dict(num_envs=1)),
    "PPO, 1,024 environments": ("PPO", "CartPole-v1", 16_384, WIDE),
    "PPO, 1,024 compiled environments": ("PPO", "rlnb/CartPole-v1", 16_384, WIDE),
    "PPO, dict observations": ("PPO", partial(ConstantEnv, DICT), 4096, {}),
    "PPO, 64x64 colour images": (
        "PPO",
        partial(ConstantEnv, IMAGE),
        256,
        dict(num_steps=32, update_epochs=4),
    ),
    "PPO, 8 environments that wait 2 ms": ("PPO", partial(ConstantEnv, BOX, pause=0.002), 1024, {}),
    "SAC, an environment that waits 2 ms": (
        "SAC",
        partial(ConstantEnv, BOX, pause=0.002),
        300,
        dict(warmup_steps=200),
    ),
    "SAC, layers of 93 and 37, batch 101": ("SAC", "Pendulum-v1", 1000, ODD),
    "RDPG, episodes of 5,000 steps": ("RDPG", partial(ConstantEnv, BOX, 5000), 1000, {}),
    **{
        f"SAC, an update for 64 steps, full replay of {size:,}": (
            "SAC",
            "rlnb/Pendulum-v1",
            64_000,
            make_full_replay_settings(size),
        )
        for size in (10**4, 10**6, 10**7)
    },
}


def measure_speed(algorithm: str, env: Any, steps: int, settings: dict[str, Any]) -> int:
    agent = getattr(rlnb, algorithm)(env, **settings)
    agent.learn(getattr(agent.config, "warmup_steps", 0) + steps, progress=False)
    return round(
        steps / statistics.median(timeit.repeat(lambda: agent.learn(steps, False), number=1, repeat=3))
    )


if __name__ == "__main__":
    found = dict(pd.read_csv(RESULTS, index_col=0).iloc[:, 0]) if sys.argv[1:] and RESULTS.exists() else {}
    for name, case in CASES.items():
        if any(text in name for text in sys.argv[1:] or [""]):
            found[name] = measure_speed(*case)
            print(name, found[name], flush=True)
    pd.Series(found, name="steps a second").to_csv(RESULTS)
