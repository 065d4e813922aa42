"Deployed policies and their exports."

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from helpers import learn, make_small_agent
from test_contract import BOX, CASES, CHOICE, MIXED, Noise, choose_action_space

import rlnb
from rlnb.policies.deployment import name_leaves


def randomize_weights(agent):
    "With weights and moments far from their first values, as training would leave them."
    rng, state = np.random.default_rng(0), agent.checkpointer.get_state()
    params = {
        name: rng.normal(0, 0.7 / len(x) ** 0.25 if x.ndim else 1, x.shape)
        for name, x in state.params.items()
    }
    normalizers = {name: rng.uniform(2, 3, x.shape) for name, x in state.normalizers.items()}
    agent.checkpointer.set_state(state.replace(params=params, normalizers=normalizers))
    return agent


def name_values(stem, parts, value):
    return dict(zip(name_leaves(stem, parts), (part.get_value(value) for part in parts), strict=True))


def assert_same(ours, theirs):
    for a, b in zip(tf.nest.flatten(ours), tf.nest.flatten(theirs), strict=True):
        assert (type(a), a.dtype, a.shape) == (type(b), b.dtype, b.shape)
        np.testing.assert_allclose(a, b, 1e-5, 1e-5)


def write_export_case(agent, directory, episodes):
    "Check `deploy` against the agent on `episodes` of (obs, mask), and leave all that replay_export.py needs."
    policy, rows, seen = agent.deploy(), [], agent.observations.leaves
    assert policy._litert, "It did not convert to LiteRT."
    for episode in episodes:
        agent.reset(), policy.reset()
        for step, (obs, mask) in enumerate(episode):
            action = agent.act(obs, action_mask=mask)
            assert_same(deployed := policy.act(obs, action_mask=mask), action)
            assert deployed in agent.action_space
            stored = agent.observations.store(agent.observations.find(obs)[0])
            stored = [x.astype(np.float32) if x.dtype == np.float64 else x for x in stored]
            rows.append(
                dict(zip(name_leaves("obs", seen), stored, strict=False), first=step == 0)
                | name_values("action", agent.actions.leaves, action)
                | ({} if mask is None else {"action_mask": np.uint8(mask)})
            )
    for name in "policy", "policy.tflite", "policy.onnx":
        policy.export(directory / name, action_mask=mask is not None)
    np.savez(directory / "episodes.npz", **{name: np.stack([row[name] for row in rows]) for name in rows[0]})
    return directory


def sample_episodes(space, masks=None):
    space.seed(0), masks and masks.seed(0)
    return [[(space.sample(), masks and masks.sample() | [0, 0, 1]) for _ in range(10)] for _ in range(2)]


def replay_in_subprocess(directories):
    for kind in "litert", "onnx", "saved_model":
        command = [sys.executable, Path(__file__).with_name("replay_export.py"), kind, *directories]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.stdout == f"{len(directories)} agree\n", result.stderr


def make_agents_with_unusual_spaces():
    picture = spaces.Dict({"Camera 1": spaces.Box(0, 255, (8, 8, 3), np.uint8), "rest": MIXED})
    wide = spaces.Box(-0.1, 0.1, (2, 2), np.float64)
    encoder = keras.Sequential([keras.layers.Dense(4, "gelu"), keras.layers.LayerNormalization()])
    yield make_small_agent("PPO", (picture, wide), memory="lstm"), None
    yield make_small_agent("DQN", (spaces.Discrete(5, start=2), CHOICE)), spaces.MultiBinary(3)
    yield make_small_agent("IQL", (MIXED, CHOICE), memory="lru"), spaces.MultiBinary(3)
    yield make_small_agent("BC", (MIXED, wide)), None
    yield make_small_agent("FQL", (MIXED, BOX)), None
    yield make_small_agent("SAC", (spaces.Box(-9, 9, (3,), np.float64), BOX), encoder=encoder), None


@pytest.mark.slow
def test_exports_give_the_agents_actions_without_rlnb(tmp_path):
    directories, online = [], list(dict(CASES))
    for index, name in enumerate(online):
        memory = dict(CASES)[name] if index % 3 != 1 else None
        agent = make_small_agent(
            name,
            (Noise.observation_space, choose_action_space(name)),
            memory=memory,
            normalize_observations=True,
        )
        directories.append(
            write_export_case(
                randomize_weights(agent), tmp_path / f"{name} é", sample_episodes(agent.observation_space)
            )
        )
    for index, (agent, masks) in enumerate(make_agents_with_unusual_spaces()):
        directories.append(
            write_export_case(
                randomize_weights(agent),
                tmp_path / str(index),
                sample_episodes(agent.observation_space, masks),
            )
        )
    replay_in_subprocess(directories)


def play_episodes(agent, env):
    for seed in 0, 1:
        (obs, _), over, episode = env.reset(seed=seed), False, []
        agent.reset()
        while not over:
            episode.append((obs, None))
            obs, _, terminated, truncated, _ = env.step(agent.act(obs))
            over = terminated or truncated
        yield episode


@pytest.mark.slow
def test_trained_exports_agree_over_whole_episodes(tmp_path):
    directories, tasks = (
        [],
        [gym.make(f"rlnb/{name}") for name in ("Pendulum-v1", "CartPole-v1", "Platform-v0")],
    )
    for name, memory in CASES:
        cls = getattr(rlnb, name)
        env = next(
            env for env in tasks if cls.supported_actions.accepts(rlnb.nn.actions.Actions(env.action_space))
        )
        learn(agent := cls(env.spec.id, memory=memory, **{"num_steps": 32} if name == "A2C" else {}), 2048)
        directories.append(
            write_export_case(agent, tmp_path / f"{name}-{memory}", list(play_episodes(agent, env)))
        )
    replay_in_subprocess(directories)


@pytest.fixture(scope="module")
def recurrent():
    agent = randomize_weights(make_small_agent("PPO", (spaces.Dict(a=BOX, b=CHOICE), MIXED), memory="gru"))
    return agent, agent.deploy()


def test_batches_and_tensors(recurrent):
    agent, policy = recurrent
    for count in 3, 1, 5:
        space = gym.vector.utils.batch_space(agent.observation_space, count)
        space.seed(0)
        for _ in range(3):
            obs = space.sample()
            actions = policy.act(tf.nest.map_structure(tf.constant, obs), return_as_tensor=True)
            assert_same(tf.nest.map_structure(lambda x: x.numpy(), actions), agent.act(obs))


def test_bad_input_is_named_and_leaves_the_memory_alone(recurrent, tmp_path):
    _, policy = recurrent
    policy.reset()
    good = {"b": 0, "a": [3, 3]}
    expected = [policy.act(good) for _ in range(2)]
    policy.reset()
    policy.act(good)
    for obs, message in (
        ({"a": [3, 3]}, "lacks the key 'b'"),
        (good | {"a": [3]}, r"shape \(2,\)"),
        (good | {"a": [3, np.nan]}, "finite"),
        (good | {"b": 2}, "from -1 to 1"),
    ):
        with pytest.raises(ValueError, match=message):
            policy.act(obs)
    assert_same(policy.act(good), expected[1])
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(NotADirectoryError, match="is a file"):
        policy.export(tmp_path / "taken")


def test_a_policy_is_frozen_lets_its_agent_go_and_serves_threads(tmp_path):
    agent, obs = make_small_agent("DDPG", (BOX, BOX)), np.random.default_rng(0).normal(size=(400, 2))
    policy, before = randomize_weights(agent).deploy(), agent.act(obs)
    agent.state = make_small_agent("DDPG", (BOX, BOX)).state
    gone = weakref.ref(agent.actor_net)
    del agent
    gc.collect()
    assert gone() is None
    assert_same(policy.act(obs), before)
    with ThreadPoolExecutor(4) as threads:
        assert_same(np.stack(list(threads.map(policy.act, obs))), before)
    with pytest.raises(ValueError, match="discrete actions"):
        policy.export(tmp_path, action_mask=True)


@keras.saving.register_keras_serializable("tests")
class UnsupportedByLiteRT(keras.layers.Layer):
    def call(self, x):
        return tf.math.erfinv(tf.tanh(x / 9))


def test_a_layer_that_litert_lacks_still_acts_and_exports_as_a_saved_model(tmp_path):
    agent = randomize_weights(make_small_agent("DDPG", (BOX, BOX), encoder=UnsupportedByLiteRT()))
    policy = agent.deploy()
    assert_same(policy.act([3, 4]), agent.act([3, 4]))
    with pytest.raises(ValueError, match="cannot run Erfinv.*SavedModel"):
        policy.export(tmp_path / "policy.tflite")
    assert not list(tmp_path.iterdir())
    policy.export(tmp_path)
    served = tf.saved_model.load(tmp_path).signatures["serving_default"](obs=tf.constant([[3.0, 4]] * 7))
    assert_same(served["action"].numpy(), agent.act([[3, 4]] * 7))
