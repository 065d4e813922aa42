"The units of observations and rewards never matter, on any path that trains."

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from helpers import Counter, get_stored_field, learn, make_small_agent

import rlnb

OBS, BOX, CHOICE = spaces.Box(-np.inf, np.inf, (4,), np.float64), spaces.Box(-1, 1, (1,)), spaces.Discrete(2)


class Units:
    "A random scale and offset for each observation entry, and a scale for rewards. Seed None changes nothing."

    def __init__(self, seed=None):
        rng, is_random = np.random.default_rng(seed), seed is not None
        self.scale = rng.permutation([1e-6, 1e6, *10 ** rng.uniform(-6, 6, 2)]) ** is_random
        self.offset = is_random * self.scale * rng.choice([-1, 1], 4) * 10 ** rng.uniform(0, 8, 4)
        self.reward_scale = 10 ** (is_random * rng.uniform(-6, 6))

    def convert(self, obs):
        return self.scale * obs + self.offset


class Plant(gym.Env):
    "The third entry is constant for 30 steps and then moves. The fourth never does."

    observation_space = OBS

    def __init__(self, units, action_space=BOX):
        self.units, self.action_space, self.total = units, action_space, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = np.array([*self.np_random.normal(size=2), 0.3, 0.7]), 0
        return self.units.convert(self.state), {}

    def step(self, action):
        self.total, self.time = self.total + 1, self.time + 1
        self.state += self.np_random.normal(size=4) * [0.1, 1, self.total > 30, 0] + [np.sum(action), 0, 0, 0]
        return (
            self.units.convert(self.state),
            -self.units.reward_scale * abs(self.state[0]),
            False,
            self.time == 8,
            {},
        )


def make_samples(units, seed, leading=(16,)):
    rng = np.random.default_rng(seed)
    obs, next_obs = units.convert(rng.normal(size=(2, *leading, 4)) * [1, 1, seed > 0, 0])
    reward, action = units.reward_scale * rng.normal(size=leading), rng.uniform(-1, 1, (*leading, 1))
    return dict(obs=obs, action=action, reward=reward, next_obs=next_obs, terminated=np.zeros(leading, bool))


def train_with_learn(algorithm, units, action_space=BOX):
    learn(agent := make_small_agent(algorithm, Plant(units, action_space), num_envs=1), 64)
    return agent


def train_with_update(algorithm, units):
    agent = make_small_agent(algorithm, (OBS, BOX))
    for seed in range(4):
        samples = make_samples(units, seed)
        if hasattr(agent, "distribution"):
            samples |= agent.distribution(samples["obs"], samples["action"])
        agent.update(**samples, returns=samples["reward"], advantage=samples["reward"])
    return agent


def train_with_train_step(algorithm, units):
    agent = make_small_agent(algorithm, (OBS, BOX))
    for seed in range(4):
        agent.train_step(*list(make_samples(units, seed, (4, 4)).values())[:4])
    return agent


def train_by_hand(algorithm, units, infer_mode=False):
    agent, env = make_small_agent(algorithm, (OBS, BOX), infer_mode=infer_mode), Plant(units)
    for seed in range(6):
        (obs, _), truncated = env.reset(seed=seed), False
        while not truncated:
            action = np.float32([np.sin(env.total)]) if infer_mode else agent.actor_predict(obs)
            next_obs, reward, _, truncated, _ = env.step(action)
            agent.deposit(obs, action, reward, next_obs)
            obs = next_obs
        agent.end_episode()
        agent.infer_mode = False
        agent.train()
    return agent


def train_from_dataset(algorithm, units):
    samples = make_samples(units, 1, (64,)) | dict(truncated=np.arange(64) % 8 == 7)
    learn(agent := make_small_agent(algorithm, rlnb.Dataset.from_arrays(**samples, action_space=BOX)), 5)
    return agent


def assert_same_training(train, algorithm, **options):
    reference = train(algorithm, Units(), **options)
    untrained = make_small_agent(algorithm, (OBS, reference.action_space)).checkpointer.get_state().params
    expected, obs = reference.checkpointer.get_state().params, np.random.default_rng(0).normal(size=(5, 4))
    assert max(np.abs(expected[name] - array).max() for name, array in untrained.items()) > 1e-3
    for units in Units(0), Units(1):
        agent = train(algorithm, units, **options)
        for name, array in agent.checkpointer.get_state().params.items():
            np.testing.assert_allclose(array, expected[name], atol=2e-5, err_msg=name)
    reference.reset(), agent.reset()
    np.testing.assert_allclose(agent.act(units.convert(obs)), reference.act(obs), atol=1e-4)


@pytest.mark.parametrize(
    "train, algorithm, options",
    [
        (train_with_learn, "RDPG", {}),
        (train_with_learn, "DQN", {"action_space": CHOICE}),
        (train_with_learn, "PPO", {}),
        (train_with_update, "SAC", {}),
        (train_with_update, "PPO", {}),
        (train_with_update, "IDQL", {}),
        (train_with_train_step, "RDPG", {}),
        (train_by_hand, "RDPG", {}),
        (train_by_hand, "RDPG", {"infer_mode": True}),
        (train_from_dataset, "IDQL", {}),
    ],
)
@pytest.mark.slow(unless="train_with_learn")
def test_units_do_not_change_the_first_updates(train, algorithm, options):
    assert_same_training(train, algorithm, **options)


@pytest.mark.slow
@pytest.mark.parametrize("train", [train_with_learn, train_with_update])
@pytest.mark.parametrize(
    "algorithm", ["DDPG", "TD3", "SAC", "PG", "A2C", "NPG", "PPOKL", "PPG", "GradientPPO"]
)
def test_units_do_not_change_any_algorithm(train, algorithm):
    assert_same_training(train, algorithm)


@pytest.mark.slow
def test_units_do_not_change_what_is_learned_from_a_pool(tmp_path):
    def train_from_pool(algorithm, units):
        pool = rlnb.Pool(tmp_path / str(units.reward_scale))
        pool.add(rlnb.Dataset.from_arrays(**make_samples(units, 1), truncated=np.zeros(16)).to_frame())
        agent = make_small_agent(algorithm, (OBS, BOX), pool=pool)
        agent.train()
        return agent

    assert_same_training(train_from_pool, "RDPG")


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_a_clock_with_a_large_offset_gives_ten_distinct_actions(dtype, tmp_path):
    space = spaces.Box(0, 2e9, (1,), dtype)
    env = gym.wrappers.TransformObservation(Counter(10), lambda obs: obs.astype(dtype) + 1_800_000_001, space)
    learn(agent := make_small_agent("DDPG", env, pool=rlnb.Pool(tmp_path / "pool")), 40)
    obs = np.arange(1_800_000_001, 1_800_000_011).astype(dtype)[:, None]
    assert (
        get_stored_field(agent, "obs/0")[:10].tolist()
        == agent.pool.to_dataset().obs[:10].tolist()
        == obs.tolist()
    )
    actions, policy = agent.act(obs), agent.deploy()
    assert len(np.unique(actions)) == 10
    np.testing.assert_allclose([policy.act(row) for row in obs], actions, atol=1e-6)
    policy.export(tmp_path / "policy.tflite")
    run = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner()
    np.testing.assert_allclose([run(obs=np.float64([row]))["action"][0] for row in obs], actions, atol=1e-6)
    policy.export(tmp_path / "policy.onnx")
    run = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run
    np.testing.assert_allclose(
        [run(None, {"obs": np.float64([row])})[0][0] for row in obs], actions, atol=1e-6
    )


@pytest.mark.parametrize("shape", [(7, 7, 3), (8, 8, 3)])
@pytest.mark.slow
def test_small_codes_in_bytes_train_as_they_do_in_floats(shape):
    codes, actions = np.random.default_rng(0).integers(11, size=(8, *shape)), []
    for dtype in np.uint8, np.float32:
        agent = make_small_agent("DDPG", (spaces.Box(0, 255, shape, dtype), BOX))
        agent.update(**make_samples(Units(), 1, (8,)) | dict(obs=codes, next_obs=codes))
        actions.append(agent.act(codes))
    assert np.ptp(actions[0]) > 1e-4
    np.testing.assert_allclose(*actions, atol=1e-6)


def test_one_faulty_reading_does_not_blind_the_agent():
    env = Counter(7, hook=lambda total, result: total == 500 and result.__setitem__(0, [1e30]))
    learn(agent := make_small_agent("DDPG", env), 1000)
    assert np.sqrt(agent.state.normalizers["obs/variance"]) < 10
