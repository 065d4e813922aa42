"Small environments and settings for the tests."

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlnb

# One size for all, so that the tests share their compiled programs.
SMALL_SETTINGS = dict(
    hidden=(8,), memory_size=4, sequence_length=4, train_batch_size=16, warmup_steps=20, train_interval=2
)
SMALL_SETTINGS |= dict(
    num_steps=8, update_epochs=2, truncation_length=4, phase_rollouts=2, aux_epochs=1, num_minibatches=2
)
SMALL_SETTINGS |= dict(layer_norm=False, twin_critic=False)  # They lengthen compiling.


def make_small_agent(algorithm, env="rlnb/Pendulum-v1", **settings):
    cls = getattr(rlnb, algorithm)
    return cls(
        env,
        **{name: value for name, value in SMALL_SETTINGS.items() if hasattr(cls.config_class, name)}
        | settings,
    )


def learn(agent, steps, **arguments):
    return agent.learn(steps, progress=False, **arguments)


def get_stored_field(agent, name):
    "A field of every step in a replay that has not wrapped round."
    contents = agent.trainer.replay.get_contents()
    return np.concatenate(
        [contents[name][:count, env_index] for env_index, count in enumerate(contents["written"])]
    )


def make_random_batch(*leading, seed=0):
    "Random pendulum steps."
    rng = np.random.default_rng(seed)
    obs, next_obs = rng.uniform(-1, 1, (2, *leading, 3)).astype(np.float32)
    action, reward = rng.uniform(-2, 2, (*leading, 1)), rng.normal(size=leading)
    return dict(obs=obs, action=action, reward=reward, next_obs=next_obs, terminated=np.zeros(leading, bool))


def is_finite(state):
    groups = [group for group in vars(state).values() if not isinstance(group, int)]
    return all(np.isfinite(array).all() for group in groups for array in group.values())


class Counter(gym.Env):
    "Observes 0, 1, 2, ... in one reused array, pays 1 a step, and is truncated at `length`."

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=3, in_dict=False, hook=None):
        self.length, self.in_dict, self.hook = length, in_dict, hook
        self.count, self.total = np.zeros(1, np.float32), 0
        box = spaces.Box(0, np.inf, (1,))
        self.observation_space = spaces.Dict(count=box) if in_dict else box

    def observe(self):
        return {"count": self.count} if self.in_dict else self.count

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        self.total += 1
        result = [self.observe(), 1.0, False, bool(self.count[0] == self.length), {}]
        if self.hook:
            self.hook(self.total, result)
        return tuple(result)


class Sampler(gym.Env):
    "Observes samples of any space, for five steps."

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, observation_space):
        self.observation_space = observation_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self.time += 1
        return self.observation_space.sample(), float(action.sum()), self.time == 5, False, {}
