"The tasks of the learning suite. Each is a function that makes an environment, in any library's process."

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers


def select_entries(env_id: str, indices: Any, **options: Any) -> gym.Env:
    "The environment, with only these entries of its observation."
    env = gym.make(env_id, **options)
    space = spaces.Box(-np.inf, np.inf, np.zeros(env.observation_space.shape)[indices].shape)
    return wrappers.TransformObservation(env, lambda obs: np.float32(obs[indices]), space)


class NoisySensors(gym.ObservationWrapper):
    "Adds Gaussian noise, then changes the unit."

    def __init__(self, env: gym.Env, deviation: float, scale: float = 1, offset: float = 0) -> None:
        super().__init__(env)
        self.deviation, self.scale, self.offset = deviation, scale, offset
        self.observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def observation(self, obs: np.ndarray) -> np.ndarray:
        return np.float32(self.scale * self.np_random.normal(obs, self.deviation) + self.offset)


class DelayedActions(gym.ActionWrapper):
    "Each action takes effect `delay` steps late."

    def __init__(self, env: gym.Env, delay: int) -> None:
        super().__init__(env)
        self.delay = delay

    def reset(self, **options: Any) -> Any:
        self.pending = deque([np.zeros(self.action_space.shape, np.float32)] * self.delay)
        return super().reset(**options)

    def action(self, action: np.ndarray) -> np.ndarray:
        self.pending.append(np.array(action))
        return self.pending.popleft()


class EnforcedMasks(gym.Wrapper):
    def step(self, action: Any) -> Any:
        assert self.unwrapped.action_mask(self.unwrapped.s)[action], "A masked action was taken."
        return super().step(action)


class SparseReacher(gym.Wrapper):
    "MuJoCo's Reacher with goals. A step pays -1 unless the fingertip is within 15 mm of the target."

    def __init__(self, score_success: bool = False) -> None:
        super().__init__(gym.make("Reacher-v5"))
        self.score_success = score_success  # The return is then 1 if the episode ends at its goal, or 0
        goal, joints = spaces.Box(-1, 1, (2,)), spaces.Box(-np.inf, np.inf, (6,))
        self.observation_space = spaces.Dict(observation=joints, achieved_goal=goal, desired_goal=goal)

    def _observe(self, obs: np.ndarray) -> dict[str, np.ndarray]:
        obs = np.float32(obs)
        return dict(observation=obs[np.r_[:4, 6:8]], achieved_goal=obs[4:6] + obs[8:], desired_goal=obs[4:6])

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return -np.float32(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.015)

    def reset(self, **options: Any) -> Any:
        obs, info = super().reset(**options)
        return self._observe(obs), info

    def step(self, action: Any) -> Any:
        obs, _, terminated, truncated, info = super().step(action)
        obs = self._observe(obs)
        reward = float(self.compute_reward(obs["achieved_goal"], obs["desired_goal"], info))
        return (
            obs,
            float(truncated and not reward) if self.score_success else reward,
            terminated,
            truncated,
            info,
        )


def stack_frames(env: gym.Env) -> gym.Env:
    return wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 4))


def make_minatar(game: str) -> gym.Env:
    from minatar.gym import BaseEnv

    return wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 5000)


def make_popgym(name: str) -> gym.Env:
    return gym.make(f"popgym:popgym-{name}-v0", disable_env_checker=True)


def make_discrete(env_id: str, bins: int) -> gym.Env:
    return wrappers.DiscretizeAction(gym.make(env_id), bins)


type Tasks = dict[str, Callable[[], gym.Env]]

TUNING_TASKS: Tasks = {
    "InvertedDoublePendulum, positions": partial(select_entries, "InvertedDoublePendulum-v5", slice(5)),
    "Walker2d, positions": partial(select_entries, "Walker2d-v5", slice(8)),
    "Swimmer, positions": partial(select_entries, "Swimmer-v5", slice(3)),
    "Pusher, noisy positions in millimetres": lambda: NoisySensors(
        select_entries("Pusher-v5", np.r_[:7, 14:23]), 0.005, 1000, 500
    ),
    "LunarLander, delayed actions": lambda: DelayedActions(gym.make("LunarLanderContinuous-v3"), 2),
    "InvertedPendulum, discrete": partial(make_discrete, "InvertedPendulum-v5", 5),
    **{name: partial(gym.make, name) for name in ("MountainCar-v0", "BipedalWalker-v3")},
    **{
        f"POPGym {name}": partial(make_popgym, name)
        for name in ("RepeatPreviousHard", "NoisyPositionOnlyPendulumMedium")
    },
}
REPORTING_TASKS: Tasks = {
    "InvertedPendulum, positions": partial(select_entries, "InvertedPendulum-v5", slice(2)),
    "Hopper, positions": partial(select_entries, "Hopper-v5", slice(5)),
    "HalfCheetah, positions": partial(select_entries, "HalfCheetah-v5", slice(8)),
    "Pendulum, delayed actions": lambda: DelayedActions(gym.make("Pendulum-v1"), 3),
    "Reacher, noisy positions": lambda: NoisySensors(select_entries("Reacher-v5", np.r_[:6, 8:10]), 0.01),
    "Pendulum, positions": partial(select_entries, "Pendulum-v1", slice(2)),
    "CartPole, positions": partial(select_entries, "CartPole-v1", slice(0, 4, 2)),
    "Taxi": lambda: EnforcedMasks(gym.make("Taxi-v4")),
    "MinAtar Breakout": partial(make_minatar, "breakout"),
    "Reacher, sparse goals": SparseReacher,
    "Platform": partial(gym.make, "rlnb/Platform-v0"),
    **{f"Recall, delay {delay}": partial(gym.make, "rlnb/Recall-v0", delay=delay) for delay in (200, 1000)},
    **{
        name: partial(gym.make, name)
        for name in "CartPole-v1 Acrobot-v1 Pendulum-v1 LunarLander-v3 HalfCheetah-v5 Hopper-v5 Walker2d-v5".split()
    },
    **{
        f"POPGym {name}": partial(make_popgym, name)
        for name in ("RepeatPreviousEasy", "RepeatPreviousMedium", "NoisyPositionOnlyPendulumEasy")
    },
}
TASKS = TUNING_TASKS | REPORTING_TASKS
SCORING_TASKS: Tasks = {"Reacher, sparse goals": partial(SparseReacher, score_success=True)}
