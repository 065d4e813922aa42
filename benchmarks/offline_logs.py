"""The four logs that offline algorithms are measured on. Run it to write them to runs/logs/."""

import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

DIRECTORY = Path(__file__).parent.parent / "runs/logs"
TASKS = {
    "noisy tank": "rlnb/Tank-v0",
    "quiet tank": "rlnb/Tank-v0",
    "lander": "LunarLanderContinuous-v3",
    "discrete lander": "LunarLander-v3",
}
TANK_COLUMNS = dict(
    obs=["tank_c", "setpoint_c"], action="heater_pct", reward="reward", episode="batch", time="timestamp"
)


def get_path(name: str, suffix: str = ".npz") -> Path:
    return DIRECTORY / f"{name.replace(' ', '_')}{suffix}"


def log_tank(noise: float, seed: int) -> Any:
    import rlnb
    from rlnb.envs.tank import make_tank_logs

    return rlnb.Dataset.from_frame(make_tank_logs(200, noise, seed), **TANK_COLUMNS)


def log_heuristic(task: str, steps: int, epsilons: list[float], seed: int) -> Any:
    "Gymnasium's own controller. In each episode, one of `epsilons` is the share of its actions that are random."
    from gymnasium.envs.box2d.lunar_lander import heuristic

    import rlnb

    env, rng, rows = gym.make(task), np.random.default_rng(seed), []
    env.action_space.seed(seed)
    while len(rows) < steps:
        obs, epsilon, ended = env.reset(seed=int(rng.integers(2**31)))[0], rng.choice(epsilons), False
        while not ended:
            action = env.action_space.sample() if rng.random() < epsilon else heuristic(env, obs)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, reward, next_obs, terminated, truncated))
            obs, ended = next_obs, terminated or truncated
    names = "obs", "action", "reward", "next_obs", "terminated", "truncated"
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return rlnb.Dataset.from_arrays(
        **columns, observation_space=env.observation_space, action_space=env.action_space
    )


def log_lander(seed: int) -> Any:
    "A quarter each from SAC, exploring, after 5,000, 15,000 and 25,000 steps, and from the heuristic."
    import rlnb

    agent, parts = rlnb.SAC(TASKS["lander"], seed=seed), []
    for steps in 5000, 15_000, 25_000:
        agent.learn(steps - agent.steps, progress=False)
        parts.append(rlnb.Dataset.from_agent(agent, 25_000, seed=len(parts)))
    return rlnb.Dataset.concat([*parts, log_heuristic(TASKS["lander"], 25_000, [0.2], seed)])


def make_log(name: str, seed: int = 0) -> Any:
    if "tank" in name:
        return log_tank(10 if name == "noisy tank" else 1, seed)
    return log_lander(seed) if name == "lander" else log_heuristic(TASKS[name], 60_000, [0.2, 0.4, 0.6], seed)


if __name__ == "__main__":
    for name in sys.argv[1:] or TASKS:
        (data := make_log(name)).save(get_path(name))
        fields = "obs", "action", "reward", "terminated", "truncated"
        np.savez(get_path(name, ".plain.npz"), **{x: getattr(data, x) for x in fields})  # For a peer
        print(name, len(data), data.episodes()["return"].mean())
