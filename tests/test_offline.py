"What every offline algorithm promises."

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from helpers import make_random_batch, is_finite, learn
from test_deployment import replay_in_subprocess

import rlnb
from rlnb.core.registry import GENERATIVE_ALGORITHMS
from rlnb.training.offline_bandits import check_two_modes, two_modes

every_algorithm = pytest.mark.parametrize("algorithm", GENERATIVE_ALGORITHMS)


def mark_slow_except(*names):
    "Compiling takes seconds for each algorithm, so the others run with --slow."
    slow = {name: [] if name in names else [pytest.mark.slow] for name in GENERATIVE_ALGORITHMS}
    return pytest.mark.parametrize("algorithm", [pytest.param(name, marks=slow[name]) for name in slow])


SMALL = dict(hidden=(8,), critic_hidden=(8,), solver_steps=2, solver="euler", candidates=4)
OBS, TORQUE = spaces.Box(-8, 8, (3,)), spaces.Box(-2, 2, (1,))


def make_dataset(rows=300, **changes):
    fields = make_random_batch(rows) | dict(
        truncated=np.arange(rows) % 10 == 9, observation_space=OBS, action_space=TORQUE
    )
    return rlnb.Dataset.from_arrays(**fields | changes)


def make_offline_agent(algorithm, data=None, **settings):
    return getattr(rlnb, algorithm)(data or make_dataset(), **SMALL | settings)


class SaveAndStop(rlnb.Callback):
    every = 35

    def __init__(self, directory):
        self.folder = directory

    def on_chunk_end(self, agent, metrics):
        agent.save(self.folder)
        return agent.clock % 105 == 70


@mark_slow_except("QGPO")
@pytest.mark.slow
def test_a_run_cut_in_every_phase_equals_an_unbroken_one(algorithm, tmp_path):
    agent, unbroken, cuts = make_offline_agent(algorithm), make_offline_agent(algorithm), []
    untrained = agent.state
    learn(agent, 105, callbacks=[SaveAndStop(tmp_path)])
    while agent.phase:
        cuts.append((agent.steps, agent.phase, agent.phase_steps[agent.phase]))
        agent = rlnb.load(tmp_path)
        learn(agent, 0, callbacks=[SaveAndStop(tmp_path)])
    assert cuts == [(0, phase, 70) for phase in agent.phases]
    assert agent.history.equals(learn(unbroken, 105)) and agent.history["step"].tolist()[:2] == [100, 105]
    assert agent.state == unbroken.state and agent.steps == 105 and is_finite(agent.state)
    assert all(
        (agent.state.params[name] != old).any() for name, old in untrained.params.items() if "kernel" in name
    )

    middle = agent.state
    first = learn(agent, 50), agent.state
    agent.state = middle
    assert agent.steps == 105 and agent.history.equals(unbroken.history)
    agent.act(np.zeros(3), deterministic=False)
    assert learn(agent, 50).equals(first[0]) and agent.state == first[1]


@mark_slow_except("GMPO")
def test_update_steps_every_phase(algorithm):
    agent = make_offline_agent(algorithm, (OBS, TORQUE))
    metrics = agent.update(**make_random_batch(7))
    assert all(type(value) is float and np.isfinite(value) for value in metrics.values())
    assert {f"{phase}_loss" for phase in agent.phases} <= set(metrics)
    assert agent.steps == 1 and set(agent.phase_steps.values()) == {1} and agent.phase is None
    with pytest.raises(ValueError, match="lacks action"):
        agent.update(**make_random_batch(7) | {"action": None})
    with pytest.raises(ValueError, match="needs a dataset"):
        learn(agent, 1)


def test_padding_is_not_learned_from():
    agent, twin = (make_offline_agent("GMPO", (OBS, TORQUE)) for _ in range(2))
    rows, mask = make_random_batch(7), np.arange(7) < 5
    losses = [
        each.update(**rows | {"reward": rows["reward"] + far * ~mask}, mask=mask)
        for each, far in ((agent, 0), (twin, 99))
    ]
    assert losses[0] == losses[1]


def make_nested_dataset():
    "Dict observations far from zero, and a grid of actions in double precision."
    rng, actions = np.random.default_rng(0), spaces.Box(2, 6, (2, 1), np.float64)
    obs = {"speed": rng.normal(1000, 5, (300, 2)), "gear": rng.integers(3, size=300)}
    space = spaces.Dict(speed=spaces.Box(0, 2000, (2,)), gear=spaces.Discrete(3))
    action = rng.uniform(2, 6, (300, 2, 1))
    return make_dataset(obs=obs, next_obs=obs, action=action, observation_space=space, action_space=actions)


def write_export_case(policy, directory, **rows):
    "Leave what replay_export.py needs."
    for name in "policy", "policy.tflite", "policy.onnx":
        policy.export(directory / name)
    np.savez(directory / "episodes.npz", first=np.ones(len(rows["action"]), bool), **rows)


@pytest.mark.slow
def test_every_way_of_acting_agrees(tmp_path):
    data = make_nested_dataset()
    obs = {"speed": data.obs["speed"][:6].astype(np.float32), "gear": data.obs["gear"][:6].astype(np.int64)}
    kinds = dict(
        QGPO=rlnb.QGPOAgent, SRPO=rlnb.SRPOAgent, GMPO=rlnb.GPAgent, GMPG=rlnb.GPAgent, IDQL=rlnb.Policy
    )
    for algorithm, kind in kinds.items():
        agent = getattr(rlnb, algorithm)(data, hidden=(8,), critic_hidden=(8,), solver_steps=3)
        # Large random weights make every network matter, at no cost in training.
        rng, state = np.random.default_rng(0), agent.state
        agent.state = state.replace(params={k: rng.normal(0, 0.15, x.shape) for k, x in state.params.items()})
        expected, policy = agent.act(obs), agent.deploy()
        agent.save(directory := tmp_path / algorithm, replay=False)
        agent.state = state
        assert isinstance(policy, kind) and isinstance(policy.model, keras.Model)
        assert np.ptp(expected, axis=0).max() > 0.01 and np.abs(agent.act(obs) - expected).max() > 0.01

        singles = [policy.act({key: x[row] for key, x in obs.items()}) for row in range(6)]
        tensor = policy.act({key: tf.constant(x) for key, x in obs.items()}, return_as_tensor=True)
        assert isinstance(tensor, tf.Tensor) and all(action in data.action_space for action in singles)
        for actions in singles, tensor, policy.model(obs), rlnb.load(directory).act(obs):
            np.testing.assert_allclose(actions, expected, atol=1e-4)
        assert policy.act({key: x[:1] for key, x in obs.items()}).shape == (1, 2, 1)
        with pytest.raises(ValueError, match="lacks the key 'gear'"):
            policy.act({"speed": obs["speed"]})
        write_export_case(policy, directory, obs_speed=obs["speed"], obs_gear=obs["gear"], action=expected)
    replay_in_subprocess([tmp_path / algorithm for algorithm in kinds])


def test_a_stochastic_policy_takes_its_noise_as_an_input(tmp_path):
    policy, obs = make_offline_agent("GMPO", stochastic=True).deploy(), np.zeros((200, 3), np.float32)
    assert policy.act(obs).std() > 1
    policy.export(tmp_path)
    exported, noise = tf.saved_model.load(tmp_path).signatures["serving_default"], np.float32([[-0.3], [5]])
    # An untrained flow hardly moves its noise.
    np.testing.assert_allclose(exported(obs=obs[:2], noise=noise)["action"], [[-0.6], [2]], atol=0.05)


@pytest.mark.parametrize("algorithm, solver", [("IDQL", "dpm"), ("QGPO", "sde")])
def test_policies_that_need_more_noise_act_but_do_not_export(algorithm, solver, tmp_path):
    policy = make_offline_agent(algorithm, solver=solver, stochastic=True).deploy()
    assert len({policy.act(np.zeros(3)).item() for _ in range(20)}) > 3
    with pytest.raises(ValueError, match="stochastic=False"):
        policy.export(tmp_path)


@pytest.mark.slow
def test_the_guidance_scale_changes_after_training(tmp_path):
    agent, obs = make_offline_agent("QGPO"), make_random_batch(5)["obs"]
    learn(agent, 105)
    policy, before, state = agent.deploy(), agent.act(obs), agent.state
    agent.guidance_scale = 50
    agent.save(tmp_path)
    rebuilt = rlnb.QGPOAgent(policy.config.with_guidance_scale(50), policy.model)
    assert np.abs(agent.act(obs) - before).max() > 0.01 and agent.state == state
    for other in rebuilt, rlnb.load(tmp_path):
        np.testing.assert_allclose(other.act(obs), agent.act(obs), atol=1e-4)

    with pytest.raises(ValueError, match="guidance_scale must be"):
        agent.guidance_scale = -1
    with pytest.raises(TypeError, match="GPAgent needs a GPModel.* got a QGPOModel"):
        rlnb.GPAgent(rlnb.GMPOConfig(), policy.model)
    with pytest.raises(TypeError, match="must be a QGPOConfig"):
        rlnb.QGPOAgent(rlnb.SRPOConfig(), policy.model)
    with pytest.raises(ValueError, match="made with path='vp'"):
        rlnb.QGPOAgent(policy.config.with_path("gvp"), policy.model)


@pytest.mark.slow
def test_a_short_round_fills_no_table():
    agent = make_offline_agent("QGPO", make_dataset(5000))
    assert np.isfinite(learn(agent, 3)["loss"]).all() and agent.support.values is None


@pytest.mark.slow
def test_reuse_gives_what_training_would():
    source, alone = make_offline_agent("IDQL"), make_offline_agent("SRPO")
    learn(source, 105)
    agent = make_offline_agent("SRPO").reuse(source)
    assert agent.phase_steps == {"behaviour": 105, "critic": 105, "policy": 0}
    assert learn(agent, 105).equals(learn(alone, 105)) and agent.state == alone.state
    assert make_offline_agent("QGPO").reuse(source).phase_steps == {
        "behaviour": 105,
        "critic": 0,
        "guidance": 0,
    }

    for other, phases, message in [
        (make_offline_agent("QGPO"), ["critic"], "kind='implicit'"),
        (make_offline_agent("GMPG"), ["behaviour"], "path='vp', not 'gvp'"),
        (make_offline_agent("GMPO", gamma=0.9), [], "gamma=0.99"),
        (make_offline_agent("GMPO", reward_scale=7), [], "reward_scale"),
        (make_offline_agent("SRPO", make_dataset(200)), [], "other data"),
        (make_offline_agent("SRPO"), ["behavior"], "Did you mean 'behaviour'"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.reuse(source, *phases)


def test_inferred_spaces_fit_the_real_environment(tmp_path):
    data = make_dataset(observation_space=None, action_space=None)
    agent = make_offline_agent("SRPO", data)
    with pytest.raises(ValueError, match="needs an environment"):
        agent.evaluate()
    assert agent.evaluate(1, env="Pendulum-v1")["length"].tolist() == [200]
    with pytest.raises(ValueError, match="observation space"):
        agent.evaluate(env="MountainCarContinuous-v0")
    make_offline_agent("SRPO", data, env="rlnb/Pendulum-v1").save(tmp_path, replay=False)
    assert rlnb.load(tmp_path).dataset is None and len(rlnb.load(tmp_path, data).evaluate(2)) == 2
    with pytest.raises(ValueError, match="trained on the observation space"):
        rlnb.load(tmp_path, make_dataset())


@pytest.mark.slow
def test_one_row_is_enough():
    agent = make_offline_agent("IDQL", make_dataset(1))
    assert np.isfinite(learn(agent, 5)["loss"]).all() and agent.act(np.ones(3)) in TORQUE


@pytest.mark.slow
def test_rewards_in_any_unit_give_the_same_policy():
    agents = [
        make_offline_agent("GMPO", make_dataset(reward=make_random_batch(300)["reward"] * scale))
        for scale in (1, 2.0**20)
    ]
    for agent in agents:
        learn(agent, 105)
    assert agents[0].state.params == agents[1].state.params


def test_divergence_keeps_the_last_good_weights():
    agent = make_offline_agent("IDQL", reward_scale=1e30)
    with pytest.raises(FloatingPointError, match="not finite"):
        learn(agent, 105)
    assert is_finite(agent.state) and agent.phase == "critic"


@pytest.mark.slow
def test_pixels_and_layers_of_your_own(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 8, 8, 1), dtype=np.uint8)
    data = make_dataset(
        20, obs=pixels, next_obs=pixels, observation_space=spaces.Box(0, 255, (8, 8, 1), np.uint8)
    )
    encoder = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(4)])
    actor, critic = (keras.Sequential([keras.layers.Dense(1)]) for _ in range(2))
    agent = make_offline_agent("SRPO", data, encoder=encoder, actor=actor, critic=critic)
    before = agent.act(pixels)
    learn(agent, 5)
    agent.save(tmp_path)
    assert (rlnb.load(tmp_path).act(pixels) == agent.act(pixels)).all() and (
        agent.act(pixels) != before
    ).all()
    with pytest.raises(ValueError, match="no actor"):
        make_offline_agent("GMPO", actor=actor)


@every_algorithm
def test_bad_input_is_named(algorithm):
    cls = getattr(rlnb, algorithm)
    for data, settings, error, message in [
        (
            make_dataset(action=np.arange(300) % 3, action_space=None),
            {},
            ValueError,
            "needs Box .* has Discrete",
        ),
        (make_dataset(action_space=spaces.Box(-np.inf, np.inf)), {}, ValueError, "finite bounds"),
        ("Pendulum-v1", {}, TypeError, "learns from an rlnb.Dataset"),
        (gym.make("Pendulum-v1"), {}, TypeError, "learns from an rlnb.Dataset"),
        (make_dataset(), dict(memory="lstm"), ValueError, "memory must be None"),
        (make_dataset(), dict(hidden=()), ValueError, "hidden must be"),
        (make_dataset(), dict(path="cosine"), ValueError, "path must be 'vp' or"),
        (make_dataset(), dict(betta=1), ValueError, "Did you mean 'beta'"),
    ]:
        with pytest.raises(error, match=message):
            cls(data, **settings)


@every_algorithm
def test_configs_round_trip(algorithm):
    cls = getattr(rlnb, f"{algorithm}Config")
    for config in cls(), cls.paper():
        assert cls.load_binary(str(config).encode()) == config
    assert cls.paper().hidden[0] > cls().hidden[0]


@pytest.mark.slow
@every_algorithm
@pytest.mark.parametrize("observations", [(1,), (-1, 1)])
def test_the_exported_policy_picks_the_better_mode(algorithm, observations, tmp_path):
    agent = getattr(rlnb, algorithm)(two_modes(observations), seed=1)
    learn(agent, 5000)
    check_two_modes(agent)
    obs = np.float32(observations)[:, None]
    write_export_case(agent.deploy(), tmp_path, obs=obs, action=agent.act(obs))
    replay_in_subprocess([tmp_path])
