"Agents that log to a pool and learn from one."

import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from fleet import run_episode, make_episode, make_small_rdpg
from helpers import Counter, get_stored_field, learn, make_small_agent

import rlnb
from rlnb import Pool


def make_pendulum_episode(length, reward):
    return make_episode(length).assign(action_0=0.5, obs_2=0.0, next_obs_2=0.0, reward=float(reward))


def test_the_pool_gets_what_was_deposited(location):
    _, agent = make_small_rdpg(Pool(location), pool_labels={"vehicle": "van", "driver": "nobody"})
    agent.start_episode(driver="ada")
    agent.deposit([1, 0, 0.5], [0.1], 1 / 3, [0, 1, 0.25])
    agent.end_episode()
    (frame,) = Pool(location).sample(1, vehicle="van", driver="ada")
    assert frame.iloc[0].tolist() == [1, 0, 0.5, np.float32(0.1), 1 / 3, 0, 1, 0.25, False, True]
    assert Pool(location).to_dataset().action_space == agent.action_space
    assert np.isfinite(agent.train()).all() and len(agent.replay) == 1


@pytest.mark.slow
def test_the_replay_holds_the_newest_matching_episodes_once(tmp_path):
    pool = Pool(tmp_path / "pool")
    for day in 3, 1, 5, 2, 4:
        pool.add(make_pendulum_episode(10, day), driver="ada", start=np.datetime64(f"2027-01-0{day}"))
    pool.add(make_pendulum_episode(10, 9), driver="bo")
    settings = dict(pool_filter={"driver": "ada"}, replay_buffer_size=29)
    _, agent = make_small_rdpg(Pool(tmp_path / "pool"), **settings)
    agent.init_checkpoint(tmp_path / "agent")
    agent.train()
    assert (
        get_stored_field(agent, "reward")[1:].tolist() == [3] * 9 + [4] * 10 + [5] * 10 and agent.steps == 0
    )
    agent.save_ckpt()
    pool.add(make_pendulum_episode(4, 6), driver="ada")
    _, resumed = make_small_rdpg(Pool(tmp_path / "pool"), **settings)
    assert resumed.init_checkpoint(tmp_path / "agent") and resumed.train() == agent.train()
    assert resumed.trainer.replay.written.numpy() == 34 and resumed.state == agent.state
    agent.save(tmp_path / "light", replay=False)
    (light := rlnb.load(tmp_path / "light")).use_pool(pool, {"length": 4})
    light.train()
    assert get_stored_field(light, "reward").tolist() == [6] * 4


def test_an_episode_waits_while_the_pool_is_down_and_arrives_once(tmp_path):
    env, agent = make_small_rdpg(Pool(tmp_path / "pool"))
    agent.init_checkpoint(tmp_path / "agent")
    (tmp_path / "pool").touch()
    for _ in range(2):
        with pytest.raises(OSError):
            run_episode(env, agent)
    agent.save_ckpt()
    (tmp_path / "pool").unlink()
    agent.end_episode()
    _, resumed = make_small_rdpg(Pool(tmp_path / "pool"))
    resumed.init_checkpoint(tmp_path / "agent")
    resumed.train()
    assert len(agent.pool) == 2 and len(resumed.replay) == 60


def test_looking_at_losses_and_recording_in_infer_mode_change_no_state(tmp_path):
    (pool := Pool(tmp_path)).add(make_pendulum_episode(10, 3))
    for infer_mode in False, True:
        env, agent = make_small_rdpg(pool, infer_mode=infer_mode, normalize_observations=True)
        before = agent.state
        pool.add(make_pendulum_episode(10, 5))
        assert np.isfinite(agent.notrain()).all() and agent.state == before
    run_episode(env, agent)
    assert agent.state.normalizers == before.normalizers


def test_a_pool_that_does_not_fit_is_refused_at_once(tmp_path):
    (pool := Pool(tmp_path)).add(make_episode(2))
    with pytest.raises(ValueError, match="3 obs"):
        make_small_rdpg(pool)
    with pytest.raises(TypeError, match="rlnb.Pool"):
        make_small_rdpg(str(tmp_path))
    with pytest.raises(ValueError, match="need a pool"):
        make_small_rdpg(None, pool_filter={"driver": "ada"})


def test_learn_logs_whole_episodes_through_a_small_replay(tmp_path):
    envs = gym.vector.SyncVectorEnv([lambda: Counter(3, in_dict=True), lambda: Counter(25, in_dict=True)])
    agent = make_small_agent("DDPG", envs, replay_buffer_size=16, pool=Pool(tmp_path))
    learn(agent, 40)
    Pool(tmp_path).add(agent.pool.sample(1)[0], foreign=True)
    history = learn(agent, 70)
    assert len(agent.pool) == len(history) + 1 and (history["length"] == 25).sum() == 2
    for frame in agent.pool.sample(len(agent.pool)):
        counts = np.arange(len(frame))
        assert (
            len(frame) in (3, 25)
            and (frame["obs_0"] == counts).all()
            and (frame["next_obs_0"] == counts + 1).all()
        )
        assert frame["truncated"].tolist() == (counts == counts[-1]).tolist()


@pytest.mark.parametrize(
    "algorithm, env, settings",
    [
        ("DQN", lambda: gym.make("Taxi-v4", max_episode_steps=20), dict(priority_exponent=0.5, n_step=3)),
        ("PDQN", "rlnb/Platform-v0", {}),
        ("RDPG", "rlnb/Pendulum-v1", {}),
    ],
)
@pytest.mark.slow(unless="[DQN")
def test_a_replay_filled_from_the_pool_is_the_loggers_own(algorithm, env, settings, tmp_path):
    logger = make_small_agent(algorithm, env, pool=Pool(tmp_path / "pool"), **settings)
    learn(logger, 110)
    logger.save(tmp_path / "agent")
    (logger := rlnb.load(tmp_path / "agent", env)).use_pool(Pool(tmp_path / "pool"))
    history = learn(logger, 110)
    assert logger.pool.episodes()["length"].tolist() == history["length"].tolist()
    pupil = make_small_agent(algorithm, env, pool=logger.pool, seed=1, **settings)
    learn(pupil, 2)
    assert pupil.state.update_step == 1
    for name in (
        set(logger.trainer.replay.rings) - {"priority", "starts", "episode_of"}
        if algorithm != "DQN"
        else ("obs/0", "obs/1")
    ):
        count = history["length"].sum() if algorithm != "DQN" else 100  # Gymnasium restarted an episode.
        np.testing.assert_allclose(
            get_stored_field(pupil, name)[:count], get_stored_field(logger, name)[:count], atol=1e-6
        )


@pytest.mark.slow
def test_two_vehicles_log_to_mongodb_while_a_trainer_is_killed_and_resumes(mongod, tmp_path):
    url, fleet = f"{mongod.url}/fleet_{uuid.uuid4().hex}", str(Path(__file__).with_name("fleet.py"))
    with ExitStack() as stack:

        def start(role, argument):
            pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
            process = stack.enter_context(
                subprocess.Popen([sys.executable, fleet, role, url, argument], **pipes)
            )
            stack.callback(process.kill)
            return process

        def drive_both():
            for vehicle in vehicles:
                vehicle.stdin.write("go\n")
            assert [vehicle.stdout.readline() for vehicle in vehicles] == ["logged\n"] * 2

        def report(trainer, steps=0):
            for line in trainer.stdout:
                updates, held = map(int, line.split())
                if held >= steps:
                    return updates, held

        vehicles = [start("log", name) for name in ("van", "bus")]
        drive_both()
        assert report(trainer := start("train", str(tmp_path)), 60) == (0, 60)
        drive_both()
        updates, held = report(trainer, 120)
        trainer.kill()
        drive_both()
        resumed = report(trainer := start("train", str(tmp_path)))
        assert resumed[0] >= updates and held == 120 and resumed[1] == 180
        drive_both()
        assert report(trainer, 240)[1] == 240
    assert Pool(url).episodes()["vehicle"].value_counts().to_dict() == {"van": 4, "bus": 4}
