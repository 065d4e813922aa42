"Acting outside the graph, on Gymnasium environments."

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import Counter, get_stored_field, learn, make_small_agent

import rlnb
from rlnb.collectors.gym_collector import make_runner
from rlnb.envs.platform import Platform


def wrap_env(env):
    "A wrapper takes even a compiled environment off the compiled path."
    return gym.wrappers.RecordEpisodeStatistics(gym.make(env) if isinstance(env, str) else env)


@pytest.mark.parametrize("algorithm", rlnb.ONLINE_ALGORITHMS)
@pytest.mark.slow(unless="RDPG")
def test_the_runner_selects_the_same_action_as_the_graph(algorithm):
    task = {"PDQN": Platform(), "DQN": "CartPole-v1", "rete": "CartPole-v1"}
    env = wrap_env(task.get(algorithm[-4:], "Pendulum-v1"))
    agent = make_small_agent(algorithm, lambda: wrap_env(env.env), memory="lstm", num_envs=1)
    rng = np.random.default_rng(0)
    for network in agent.networks.values():
        network.set_weights([rng.normal(0, 0.5, w.shape) for w in network.get_weights()])
    policy = agent.actor_policy
    examples = [*agent.observations.zeros(1), *map(np.asarray, tf.nest.flatten(policy.get_initial_state(1)))]
    runner = make_runner(policy, False, examples)
    runner.load(runner.snapshot())
    inputs = [rng.normal(size=x.shape).astype(x.dtype) if x.dtype.kind == "f" else x + 1 for x in examples]
    for actual, expected in zip(
        runner(inputs), runner._function(None, *map(tf.constant, inputs)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    learn(agent, 1)
    assert not runner.live and not agent.trainer.collector.pipeline.runner.live


def test_memory_moves_on_and_is_cleared_as_in_act():
    agent = make_small_agent(
        "RDPG",
        Counter(7),
        normalize_observations=False,
        exploration_noise=0,
        warmup_steps=0,
        train_interval=1000,
    )
    agent.actor_net.set_weights([w + 0.1 for w in agent.actor_net.get_weights()])
    learn(agent, 70)
    one_episode = [agent.act([count]) for count in range(7)]
    np.testing.assert_allclose(get_stored_field(agent, "action"), one_episode * 10, atol=1e-5)
    assert np.ptp(one_episode) > 0.01


def test_the_warm_up_ends_on_its_step():
    agent = make_small_agent("DDPG", Counter(), exploration_noise=0, warmup_steps=45, train_interval=1000)
    learn(agent, 100)
    action = abs(get_stored_field(agent, "action")[:, 0])
    assert action[45:].max() < 0.02 and action[:45].min() > 0 and action[35:45].mean() > 0.2


@pytest.mark.parametrize("settings", [{}, {"num_envs": 3}, {"sequence_length": None}], ids=str)
@pytest.mark.slow(unless="num_envs")
def test_the_lag_does_not_depend_on_where_learn_stops(settings):
    whole, pieces = (
        make_small_agent("RDPG", "Pendulum-v1", env_kwargs={"max_episode_steps": 5}, **settings)
        for _ in range(2)
    )
    learn(whole, 300)
    for steps in 3, 18, 33, 96, 6, 144:
        learn(pieces, steps)
    assert pieces.state == whole.state and whole.state.update_step > 100


def test_nothing_acts_on_a_bad_number():
    env = Counter(100, hook=lambda total, result: total == 9 and result.__setitem__(0, [np.nan]))
    with pytest.raises(ValueError, match="NaN or infinity"):
        learn(make_small_agent("DDPG", env), 100)
    assert env.total == 9


@pytest.mark.slow
def test_a_layer_with_a_loop_acts_in_xla():
    encoder = keras.Sequential([keras.layers.Reshape((3, 1)), keras.layers.SimpleRNN(4)])
    whole, pieces = (make_small_agent("DDPG", "Pendulum-v1", encoder=encoder) for _ in range(2))
    learn(whole, 50), learn(pieces, 23), learn(pieces, 27)
    assert (
        whole.trainer.collector.pipeline.runner.live
        and whole.state == pieces.state
        and whole.state.update_step == 15
    )
