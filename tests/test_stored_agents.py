"Nothing stored is lost, and a loaded, copied or exported agent behaves as the original did."

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from fleet import run_episode, make_small_rdpg
from helpers import Counter, make_random_batch, learn, make_small_agent
from test_deployment import randomize_weights
from test_offline import make_dataset, make_offline_agent
from test_pooling import make_pendulum_episode

import rlnb

WRITER = """
import sys, pathlib, numpy
from rlnb.core.files import write_archive
for _ in range(40):
    write_archive(pathlib.Path("shared.npz"), "example", 1, [numpy.full(100_000, int(sys.argv[1]))])
"""


def test_concurrent_writers_all_succeed_and_the_last_wins(tmp_path):
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, str(index)], cwd=tmp_path) for index in range(3)
    ]
    assert [writer.wait() for writer in writers] == [0] * 3
    with np.load(tmp_path / "shared.npz") as file:
        assert len(set(file["0"])) == 1 and len(list(tmp_path.iterdir())) == 1


def test_actions_outside_the_space_are_refused_on_every_path(tmp_path):
    (pool := rlnb.Pool(tmp_path)).add(make_pendulum_episode(10, 1).assign(action_0=30.0))
    _, agent = make_small_rdpg(None)
    for call in (
        lambda: agent.use_pool(pool),
        lambda: agent.deposit(np.zeros(3), [30], 0, np.zeros(3)),
        lambda: agent.update(**make_random_batch(2) | {"action": [[0], [30]]}),
    ):
        with pytest.raises(ValueError, match=r"action must be inside Box\(-2.0, 2.0.* got 30"):
            call()
    assert len(agent.replay) == agent.steps == 0


@pytest.mark.parametrize("replay", [True, False])
def test_a_loaded_vehicle_stays_in_infer_mode_and_loses_no_trip(replay, tmp_path):
    pool = rlnb.Pool(tmp_path / "pool")
    env, agent = make_small_rdpg(pool, infer_mode=True, pool_labels={"vehicle": "van"})
    agent.save(tmp_path, replay)
    run_episode(env, agent := rlnb.load(tmp_path), driver="ada")
    agent.save(tmp_path, replay)
    run_episode(env, agent := rlnb.load(tmp_path), driver="bo")
    assert agent.infer_mode and len(pool) == 0
    agent.use_pool(pool)
    (tmp_path / "pool/_index.jsonl").unlink()  # The labels must be in the episodes' own files.
    episodes = rlnb.Pool(tmp_path / "pool").episodes()
    assert episodes[["vehicle", "driver"]].to_numpy().tolist() == [["van", "ada"], ["van", "bo"]]
    assert len(pool.to_dataset()) == 60


@pytest.mark.parametrize("method", ["start_episode", "close", "save"])
def test_a_finished_episode_is_stored_without_end_episode(method, tmp_path):
    _, agent = make_small_rdpg(pool := rlnb.Pool(tmp_path / "pool"))
    agent.start_episode(driver="ada")
    agent.deposit(np.zeros(3), [0], 7, np.zeros(3), truncated=True)
    if method == "save":
        agent.save(tmp_path)
        (agent := rlnb.load(tmp_path)).use_pool(pool)
    else:
        getattr(agent, method)()
    assert len(agent.replay) == 1 and agent.history["return"].tolist() == pool.episodes(driver="ada")[
        "return"
    ].tolist() == [7]


class StopAfterFirstChunk(rlnb.Callback):
    every = 5

    def on_chunk_end(self, agent, metrics):
        return True


@pytest.mark.slow
def test_an_untrained_phase_cannot_be_deployed():
    learn(agent := make_offline_agent("IDQL"), 10, callbacks=[StopAfterFirstChunk()])
    with pytest.raises(ValueError, match="critic phase has had no step"):
        agent.deploy()
    learn(agent, 0)
    policy, obs = pickle.loads(pickle.dumps(agent.deploy())), make_random_batch(3)["obs"]
    for actions in policy.act(obs), policy.model(obs), copy.deepcopy(agent).act(obs):
        np.testing.assert_allclose(actions, agent.act(obs), atol=1e-4)


@pytest.mark.slow
def test_stop_on_return_evaluates_an_offline_agent_or_is_refused():
    with pytest.raises(ValueError, match="StopOnReturn.* needs an environment"):
        learn(make_offline_agent("IDQL"), 10, callbacks=[rlnb.StopOnReturn(-4000)])
    agent = make_offline_agent("IDQL", make_dataset(), env="rlnb/Pendulum-v1")
    learn(agent, 1500, callbacks=[rlnb.StopOnReturn(-4000, episodes=2)])
    assert agent.phase_steps == {"behaviour": 1500, "critic": 500}


@pytest.fixture(scope="module")
def policy():
    return randomize_weights(make_small_agent("RDPG")).deploy()


@pytest.mark.parametrize("name", ["policy.H5", "policy.keras", "policy.pt", "saved_model.pb"])
def test_another_formats_suffix_is_refused(name, policy, tmp_path):
    with pytest.raises(ValueError, match="cannot write the format"):
        policy.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_an_export_skips_a_step_that_is_not_finite(policy, tmp_path):
    policy.export(tmp_path / "policy.tflite"), policy.export(tmp_path / "v1.2")
    saved_model = tf.saved_model.load(tmp_path / "v1.2").signatures["serving_default"]
    for run in Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner(), saved_model:
        first = run(obs=np.ones((1, 3), np.float32), carry=np.zeros(policy.inputs["carry"], np.float32))
        for value in np.nan, -np.inf:
            skipped = run(obs=np.float32([[1, value, 1]]), carry=np.asarray(first["next_carry"]))
            for name in "next_carry", "action":
                np.testing.assert_allclose(skipped[name], first[name], atol=1e-6)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.slow
def test_agents_and_policies_can_be_copied(duplicate, policy):
    for env in "rlnb/Pendulum-v1", Counter(5), Counter:
        learn(agent := make_small_agent("RDPG", env), 30)
        agent.act(obs := np.ones(agent.observation_space.shape))
        other = duplicate(agent)
        assert other.state == agent.state and len(other.replay) == 30 and other.act(obs) == agent.act(obs)
        learn(other, 10)
        assert (other.steps, agent.steps) == (40, 30)
    policy.reset(), policy.act(np.ones(3))
    other = duplicate(policy)
    for obs in np.ones(3), np.ones((2, 3)):
        np.testing.assert_array_equal(other.act(obs), policy.act(obs))


def test_act_serves_threads_with_mixed_batch_sizes():
    agent, obs = randomize_weights(make_small_agent("DDPG")), make_random_batch(9)["obs"]
    expected = agent.act(obs)
    with ThreadPoolExecutor(6) as threads:
        for actions in threads.map(agent.act, [obs[:count] for count in [1, 3, 9] * 300]):
            np.testing.assert_allclose(actions, expected[: len(actions)], atol=1e-5)
