"The methods that agents share, in depth, with and without memory."

import random
from dataclasses import FrozenInstanceError

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from helpers import Counter, make_random_batch, get_stored_field, learn, make_small_agent

import rlnb

pytestmark = pytest.mark.parametrize("algorithm", ["DDPG", "RDPG"])


@pytest.mark.parametrize("env", ["rlnb/Pendulum-v1", "Pendulum-v1"])
@pytest.mark.slow(unless="rlnb/Pendulum-v1-RDPG")
def test_a_seed_decides_the_run(algorithm, env):
    agents = [make_small_agent(algorithm, env, seed=seed, num_envs=4) for seed in (0, 0, 1)]
    same, again, other = (learn(agent, 1600) for agent in agents)
    assert same.equals(again) and agents[0].state == agents[1].state
    assert len(same) == 8 and not set(same["return"]) & set(other["return"])
    starts = np.concatenate([get_stored_field(agent, "obs/0")[::200] for agent in agents[1:]])
    assert len(np.unique(starts, axis=0)) == 16


@pytest.mark.parametrize("env", ["rlnb/Pendulum-v1", "Pendulum-v1"])
@pytest.mark.slow(unless="rlnb/Pendulum-v1-RDPG")
def test_nothing_between_calls_changes_training(algorithm, env):
    solo, busy, neighbour = (
        make_small_agent(algorithm, env, seed=seed, normalize_observations=True) for seed in (0, 0, 1)
    )
    learn(solo, 1024)
    global_state = random.getstate(), np.random.get_state()[1].tolist()
    for steps in 7, 505, 512:
        learn(busy, steps)
        learn(neighbour, 30)
        busy.evaluate(1)
        busy.act(np.ones(3), deterministic=False)
        busy.reset()
    assert busy.state == solo.state and busy.history.equals(solo.history)
    assert global_state == (random.getstate(), np.random.get_state()[1].tolist())


@pytest.mark.parametrize("deterministic", [True, False])
def test_act_keeps_the_batch_shape(algorithm, deterministic):
    agent = make_small_agent(algorithm)
    for shape, expected in ((3,), (1,)), ((1, 3), (1, 1)), ((3, 3), (3, 1)), ((9, 3), (9, 1)):
        action = agent.act(np.ones(shape), deterministic)
        assert action.shape == expected and action.dtype == np.float32
    assert np.allclose(action, action[0]) == deterministic
    assert agent.act(tf.ones(3), deterministic) in agent.action_space


def test_act_refuses_what_is_no_observation(algorithm):
    agent = make_small_agent(algorithm)
    for obs, message in [
        (gym.make("Pendulum-v1").reset(), r"shape \(3,\), but got a tuple of 2"),
        (np.zeros(4), r"shape \(3,\).* got \(4,\)"),
        (np.zeros((2, 2, 3)), r"shape \(3,\).* got \(2, 2, 3\)"),
        ([0, np.nan, 0], "finite"),
        (["1", "2", "3"], "numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.act(obs)


@pytest.mark.slow
def test_memory_trained_on_eight_acts_on_one(algorithm):
    agent = make_small_agent(algorithm, memory="gru", num_envs=8)
    learn(agent, 200)
    first = [agent.act(np.ones(3)) for _ in range(3)]
    agent.reset()
    np.testing.assert_array_equal([agent.act(np.ones(3)) for _ in range(3)], first)
    assert first[0] != first[1]


@pytest.mark.slow(unless="DDPG")
def test_update_reads_a_column_of_rewards_as_a_vector(algorithm):
    samples, agent = make_random_batch(8), make_small_agent(algorithm)
    before = agent.state
    metrics = agent.update(**samples)
    assert all(type(value) is float for value in metrics.values()) and "actor_loss" in metrics
    assert all(
        (agent.state.params[name] != old).any() for name, old in before.params.items() if "dense" in name
    )
    agent.state = before
    assert agent.update(**samples | {"reward": samples["reward"][:, None], "returns": None}) == metrics


@pytest.mark.parametrize("terminated, truncated, target", [(0, 0, 5.5), (0, 1, 5.5), (1, 0, 1), (1, 1, 1)])
@pytest.mark.slow(unless="DDPG")
def test_only_termination_stops_the_bootstrap(algorithm, terminated, truncated, target):
    agent = make_small_agent(algorithm, gamma=0.9)
    for network, value in (agent.critic_net, 0), (agent.target_critic_net, 5):
        network.dense[-1].set_weights([np.zeros((8, 1)), np.full(1, value)])
    flags = dict(terminated=np.full(8, terminated), truncated=np.full(8, truncated))
    assert agent.update(**make_random_batch(8) | flags | {"reward": np.ones(8)})[
        "critic_loss"
    ] == pytest.approx(target**2)


def test_a_bad_batch_is_named_and_changes_nothing(algorithm):
    agent, good = make_small_agent(algorithm, normalize_rewards=False), make_random_batch(8)
    before = agent.state
    for change, message in [
        ({"reward": None}, "lacks reward"),
        ({"rewards": 1}, "Did you mean 'reward'"),
        ({"reward": np.ones(7)}, r"reward must have shape \(8,\), but got \(7,\)"),
        ({"action": np.ones(8)}, r"action must have shape \(8, 1\)"),
        ({"next_obs": np.full((8, 3), np.inf)}, "next_obs must be finite"),
        ({"terminated": np.full(8, 0.5)}, "terminated must be true or false"),
        (make_random_batch(0), "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.update(**good | change)
    with pytest.raises(FloatingPointError, match="not finite"):
        agent.update(**good | {"reward": np.full(8, 1e30)})
    assert agent.state == before
    assert np.isfinite(agent.update(**good)["critic_loss"])


def test_evaluation_chooses_episodes_by_their_start(algorithm):
    envs = gym.vector.SyncVectorEnv([lambda: Counter(2), lambda: Counter(20)])
    assert make_small_agent(algorithm, Counter).evaluate(4, env=envs)["length"].tolist() == [2, 20, 2, 20]


def test_evaluation_of_an_endless_task_stops(algorithm):
    agent = make_small_agent(algorithm, gym.make("rlnb/Pendulum-v1").unwrapped)
    with pytest.warns(UserWarning, match="after 10,000 steps"):
        assert agent.evaluate(2)["length"].tolist() == [10_000] * 2


@pytest.mark.slow(unless="DDPG")
def test_evaluation_never_steps_the_training_environment(algorithm):
    env = Counter()
    for given in env, lambda: env:
        agent = make_small_agent(algorithm, given, eval_interval=5)
        agent.evaluate(1, env=env)
        agent.evaluate(1, env=lambda: env)
        before = env.total
        learn(agent, 10)
        assert env.total - before == 10 and agent.evaluations["step"].tolist() == [5, 10]
    assert env.total == 20


def test_state_is_a_frozen_snapshot_that_restores(algorithm):
    agent = make_small_agent(algorithm)
    learn(agent, 250)
    early, action = agent.state, agent.act(np.ones(3))
    learn(agent, 250)
    late = agent.state
    with pytest.raises(FrozenInstanceError):
        early.step = 0
    with pytest.raises(ValueError, match="read-only"):
        next(iter(early.params.values()))[:] = 0
    name = list(early.optimizer_state)[0]
    with pytest.raises(ValueError, match="must have shape"):
        agent.state = early.replace(optimizer_state={**early.optimizer_state, name: np.zeros(1)})
    assert agent.state == late
    agent.state = early
    agent.reset()
    assert agent.state == early and agent.act(np.ones(3)) == action
    assert learn(agent, 150)["step"].tolist() == [200, 400]


class HookRecorder(rlnb.Callback):
    every = 150

    def __init__(self):
        self.entries = []

    def on_learn_start(self, agent):
        self.entries.append("start")

    def on_update_start(self, agent, samples):
        return {"direct": float(samples is not None)}

    def on_update_end(self, agent, metrics):
        return {"doubled": 2 * metrics["critic_loss"]}

    def on_episode_end(self, agent, episode):
        self.entries.append(("episode", episode["step"], episode["length"]))

    def on_chunk_end(self, agent, metrics):
        assert metrics["direct"] == 0 and metrics["doubled"] == 2 * metrics["critic_loss"]
        self.entries.append(agent.steps)
        agent.evaluate(1)
        return agent.steps == 300

    def on_learn_end(self, agent, history):
        self.entries.append(("end", len(history)))


@pytest.mark.slow(unless="DDPG")
def test_callbacks_hear_everything_and_change_nothing(algorithm):
    watched, alone, diary = make_small_agent(algorithm), make_small_agent(algorithm), HookRecorder()
    learn(watched, 1000, callbacks=[diary])
    assert diary.entries == ["start", 150, ("episode", 200, 200), 300, ("end", 1)]
    learn(watched, 100)
    learn(alone, 400)
    assert watched.state == alone.state
    watched.callbacks.append(diary)
    metrics = watched.update(**make_random_batch(8))
    assert metrics["direct"] == 1 and metrics["doubled"] == 2 * metrics["critic_loss"]


def test_bad_arguments_are_named(algorithm):
    for arguments, message in [
        (dict(gama=0.9), "Did you mean 'gamma'"),
        (dict(seed=-1), "seed must be"),
        (dict(memory="transformer"), "memory must be 'lstm' or 'gru'"),
        (dict(env="Pendulm-v1"), "Pendulm"),
        (dict(env=Counter(), env_kwargs={"length": 2}), "env_kwargs go with an id"),
        (dict(env=42), "env must be a Gymnasium id"),
        (dict(replay_buffer_size=10**14), "Lower replay_buffer_size"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            make_small_agent(algorithm, **arguments)
    agent = make_small_agent(algorithm, (Counter().observation_space, Counter.action_space))
    for call, message in (
        (lambda: agent.learn(-1), "steps must be"),
        (lambda: agent.learn(5), "only the spaces"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
