"What every algorithm promises, with and without memory."

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from helpers import is_finite, learn, make_small_agent

import rlnb
from rlnb.core.config import MEMORY_NAMES
from rlnb.nn.actions import Actions

BOX = spaces.Box(2, 6, (2,))
CHOICE = spaces.Discrete(3, start=-1)
HYBRID = spaces.Tuple([CHOICE, spaces.Tuple([spaces.Box(0, 9, (n,)) for n in (1, 2, 1)])])
MIXED = spaces.Dict(
    a=CHOICE,
    b=spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2), BOX]),
    c=spaces.Box(-np.inf, 1, ()),
)


def choose_action_space(algorithm):
    return next(
        space
        for space in (MIXED, HYBRID, CHOICE, BOX)
        if getattr(rlnb, algorithm).supported_actions.accepts(Actions(space))
    )


class Noise(rlnb.CompiledEnv):
    "Episodes of random length. Taking the first option, which is masked, pays NaN."

    observation_space = spaces.Box(-9, 9, (3,))

    def __init__(self, action_space):
        self.action_space, self.choices = action_space, Actions(action_space).choices

    def initial(self, random, count):
        return random.uniform([count, 3])

    def observe(self, state):
        return state

    def action_mask(self, state):
        return (
            tf.broadcast_to(tf.range(self.choices) > 0, [state.shape[0], self.choices])
            if self.choices
            else None
        )

    def transition(self, state, action, random):
        first = tf.cast(tf.reshape(tf.nest.flatten(action)[0], [state.shape[0], -1])[:, 0], tf.float32)
        return (
            random.uniform(state.shape),
            tf.where(first == -1, np.nan, first * state[:, 0]),
            state[:, 1] < 0.2,
        )


def make_update_samples(agent, *leading):
    rng, space = np.random.default_rng(0), agent.action_space
    for size in reversed(leading):
        space = gym.vector.utils.batch_space(space, size)
    space.seed(0)
    obs, next_obs = rng.uniform(size=(2, *leading, 3))
    samples = dict(obs=obs, action=space.sample(), next_obs=next_obs, terminated=np.zeros(leading))
    samples |= {name: rng.normal(size=leading) for name in ("reward", "returns", "advantage")}
    return samples | (agent.distribution(obs, samples["action"]) if hasattr(agent, "distribution") else {})


CASES = [
    (algorithm, memory)
    for index, algorithm in enumerate(rlnb.ONLINE_ALGORITHMS)
    for memory in (None, MEMORY_NAMES[index % 5])
    if (algorithm, memory) != ("RDPG", None)
]


# Each takes 10 to 30 s to compile. Without --slow, an algorithm's own notebook checks it.
@pytest.mark.parametrize(
    "algorithm, memory",
    [
        pytest.param(name, memory, marks=() if memory and name == "SAC" else pytest.mark.slow)
        for name, memory in CASES
    ],
)
def test_an_agents_life(algorithm, memory, tmp_path):
    env = Noise(choose_action_space(algorithm))
    settings = dict(memory=memory, num_envs=2, layer_norm=algorithm != "PPO")
    settings |= dict(twin_critic=True) if algorithm == "RDPG" else {}
    agent, unbroken, other = (make_small_agent(algorithm, env, seed=seed, **settings) for seed in (0, 0, 1))
    assert other.checkpointer.get_state().params != agent.checkpointer.get_state().params

    learn(agent, 48)
    for obs in np.ones(3), np.zeros(3):
        assert agent.act(obs, deterministic=False) in env.action_space
    agent.save(tmp_path)
    resumed = rlnb.load(tmp_path, env=env)
    assert learn(resumed, 48).equals(learn(unbroken, 96))
    assert resumed.state == unbroken.state != agent.state and is_finite(resumed.checkpointer.get_state())

    samples, before = (
        make_update_samples(agent, *((2, 4) if memory else (6,))),
        agent.checkpointer.get_state(),
    )
    metrics = agent.update(**samples)
    assert all(type(value) is float and np.isfinite(value) for value in metrics.values())
    assert abs(metrics.get("kl", 0)) < 1e-5 and agent.checkpointer.get_state().params != before.params
    with pytest.raises(ValueError, match="lacks action"):
        agent.update(**samples | {"action": None})
    with pytest.raises(ValueError, match=r"obs must have shape \(3,\)"):
        agent.update(**samples | {"obs": np.zeros((6, 4))})


@pytest.mark.parametrize("algorithm", rlnb.ONLINE_ALGORITHMS)
def test_a_wrong_space_names_the_algorithms_that_take_it(algorithm):
    cls = getattr(rlnb, algorithm)
    for space, suggestion in (
        (MIXED, "PPO"),
        (HYBRID, "MPDQN"),
        (CHOICE, "DQN"),
        (BOX, "SAC"),
        (spaces.Box(0, 5, (0,)), "No"),
    ):
        if not cls.supported_actions.accepts(Actions(space)):
            with pytest.raises(ValueError, match=rf"{algorithm} needs .* but .* has .*\. .*\b{suggestion}\b"):
                cls((BOX, space))


@pytest.mark.parametrize("algorithm", ["DQN", "SACDiscrete", "PPO"])
def test_act_obeys_a_mask(algorithm):
    agent = make_small_agent(algorithm, (BOX, CHOICE))
    masks = np.tile(np.eye(3, dtype=np.int8), (8, 1))
    for deterministic in True, False:
        assert agent.act(np.full((24, 2), 3), deterministic, masks).tolist() == [-1, 0, 1] * 8
    for mask, message in ([0, 0, 0], "at least one"), ([1, 1], r"shape \(3,\)"), ([0, 2, 1], "from 0 to 1"):
        with pytest.raises(ValueError, match=message):
            agent.act([3, 3], action_mask=mask)


class SingleLegalAction(gym.Env):
    "Allows one action at a time, and none at the end."

    observation_space, action_space = spaces.Discrete(4), CHOICE

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {"action_mask": np.int8([1, 0, 0])}

    def step(self, action):
        assert {-1: 0, 0: 1, 1: 2}[action] == self.time
        self.time += 1
        return self.time, 1.0, self.time == 3, False, {"action_mask": np.int8(np.arange(3) == self.time)}


@pytest.mark.parametrize("algorithm", ["DQN", "PPO"])
@pytest.mark.parametrize("mode", [None, *gym.vector.AutoresetMode])
def test_masks_from_gymnasium_are_obeyed(algorithm, mode):
    agent = make_small_agent(
        algorithm,
        gym.vector.SyncVectorEnv([SingleLegalAction] * 2, autoreset_mode=mode) if mode else SingleLegalAction,
        num_envs=2,
    )
    history = learn(agent, 60)
    assert len(history) >= 20 and (history["return"] == 3).all() and is_finite(agent.state)


class MixedActionBandit(gym.Env):
    observation_space, action_space = spaces.Discrete(1), MIXED

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert action in MIXED
        return (
            0,
            float(action["a"] + action["b"][0][1] - action["b"][1][0] + action["b"][2][1]),
            True,
            False,
            {},
        )


@pytest.mark.slow
def test_every_part_of_a_mixed_action_is_learned():
    agent = rlnb.PPO(MixedActionBandit, hidden=(8,), num_steps=16, learning_rate=0.01)
    learn(agent, 2500)
    action = agent.act(0)
    assert (action["a"], action["b"][0][1], action["b"][1][0]) == (1, 3, 0) and action["b"][2][1] > 5.5


class TwoPeaks(Noise):
    def action_mask(self, state):
        return None

    def transition(self, state, action, random):
        choice, (first, second) = action
        reward = tf.where(choice == 0, 0.5 - (first[:, 0] + 0.5) ** 2, 1 - (second[:, 0] - 0.3) ** 2)
        return state, reward, choice >= 0


@pytest.mark.parametrize("algorithm", ["PDQN", "MPDQN", "SPDQN"])
@pytest.mark.slow(unless="MPDQN")
def test_the_better_action_and_its_parameter_are_found(algorithm):
    agent = getattr(rlnb, algorithm)(
        TwoPeaks(spaces.Tuple([spaces.Discrete(2), spaces.Tuple([spaces.Box(-1, 1)] * 2)]))
    )
    learn(agent, 5000)
    choice, (_, parameter) = agent.act(np.random.default_rng(0).uniform(size=(200, 3)))
    assert (choice == 1).all() and np.abs(parameter - 0.3).mean() < 0.1
