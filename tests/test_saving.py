"Saving, loading and resuming."

import io
import json
import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from helpers import Counter, learn, make_small_agent

import rlnb
from rlnb.core.files import read_archive, write_archive

CASES = {
    "transitions": ("DDPG", dict(n_step=2, priority_exponent=0.6)),
    "windows": ("RDPG", dict(num_envs=3, replay_buffer_size=100, normalize_observations=True)),
    "episodes": (
        "RDPG",
        dict(
            env="rlnb/Recall-v0",
            env_kwargs={"delay": 6},
            sequence_length=None,
            tbptt_k1=4,
            priority_exponent=0.5,
        ),
    ),
}


@pytest.mark.parametrize("case", ["transitions", "windows", pytest.param("episodes", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_new_process_resumes_bit_for_bit(case, tmp_path):
    algorithm, settings = CASES[case]
    learn(agent := make_small_agent(algorithm, **settings), 333)
    agent.save(tmp_path)
    resume = "import rlnb; a = rlnb.load('.'); a.learn(267, progress=False); a.save('.')"
    subprocess.run([sys.executable, "-c", resume], cwd=tmp_path, check=True)
    learn(unbroken := make_small_agent(algorithm, **settings), 600)
    resumed = rlnb.load(tmp_path)
    assert resumed.state == unbroken.state and resumed.history.equals(unbroken.history)
    np.testing.assert_equal(resumed.trainer.replay.get_contents(), unbroken.trainer.replay.get_contents())


def test_a_gymnasium_episode_starts_again_and_is_not_joined(tmp_path):
    learn(agent := make_small_agent("RDPG", Counter(10)), 25)
    agent.save(tmp_path)
    loaded = rlnb.load(tmp_path, env=Counter(10))
    assert loaded.state == agent.state
    assert learn(loaded, 10).to_numpy().tolist() == [[10, 10, 10], [20, 10, 10], [35, 10, 10]]
    assert loaded.trainer.replay.get_contents()["starts"][:, 0].tolist() == [0, 10, 20, 25, 35]
    with pytest.raises(ValueError, match="rlnb.load"):
        learn(rlnb.load(tmp_path), 1)


@pytest.mark.slow
def test_an_agent_moves_between_the_compiled_environment_and_the_original(tmp_path):
    learn(agent := make_small_agent("RDPG"), 50)
    for env in "Pendulum-v1", "rlnb/Pendulum-v1":
        agent.save(tmp_path)
        agent = rlnb.load(tmp_path, env=env)
        assert learn(agent, 200)["step"].iloc[-1] == agent.steps


def test_only_the_filled_replay_is_saved(tmp_path):
    learn(agent := make_small_agent("RDPG"), 100)
    agent.save(tmp_path)
    assert (tmp_path / "agent.npz").stat().st_size < 100_000
    agent.save(tmp_path, replay=False)
    loaded = rlnb.load(tmp_path)
    assert len(loaded.replay) == 0 and loaded.state == agent.state
    learn(loaded, 15)
    assert loaded.state.update_step == agent.state.update_step
    learn(loaded, 10)
    assert loaded.state.update_step == agent.state.update_step + 5


def test_normalised_observations_survive_and_acting_moves_nothing(tmp_path):
    def far():
        return gym.wrappers.TransformObservation(
            Counter(), lambda obs: obs + 1000, Counter().observation_space
        )

    learn(agent := make_small_agent("DDPG", far, normalize_observations=True), 60)
    agent.save(tmp_path)
    loaded, obs = rlnb.load(tmp_path), np.array([[1000.0], [1002.0]])
    np.testing.assert_array_equal(loaded.act(obs), agent.act(obs))
    assert loaded.state.normalizers == agent.state.normalizers
    assert loaded.state.normalizers["obs/mean"] == pytest.approx(1001)


def test_env_kwargs_keep_their_types(tmp_path):
    gym.register("Counted-v0", lambda **settings: Counter(settings["sizes"][1]), disable_env_checker=True)
    kwargs = {"sizes": (1, 4), "grid": np.eye(2), "names": {1: "a/../b"}}
    make_small_agent("DDPG", "Counted-v0", env_kwargs=kwargs).save(tmp_path)
    assert repr(rlnb.load(tmp_path).env_factory.kwargs) == repr(kwargs)
    del gym.registry["Counted-v0"]
    with pytest.raises(ValueError, match="'Counted-v0' cannot be made here"):
        rlnb.load(tmp_path).evaluate()


def test_a_killed_save_leaves_the_old_one(tmp_path):
    learn(agent := make_small_agent("DDPG"), 50)
    agent.save(tmp_path)
    dying = """
import os, signal, numpy, rlnb
agent = rlnb.load(".")
agent.state = agent.state.replace(step=999)
write = numpy.lib.format.write_array
def write_until_killed(file, array, **options):
    write(file, array, **options)
    if array.dtype.names: os.kill(os.getpid(), signal.SIGKILL)
numpy.lib.format.write_array = write_until_killed
agent.save(".")
"""
    assert subprocess.run([sys.executable, "-c", dying], cwd=tmp_path).returncode == -9
    assert len(list(tmp_path.iterdir())) == 2 and rlnb.load(tmp_path).state == agent.state
    agent.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["agent.npz"]


def test_damage_is_refused_or_harmless(tmp_path):
    learn(agent := make_small_agent("DDPG"), 50)
    agent.save(tmp_path)
    whole, rng = (path := tmp_path / "agent.npz").read_bytes(), np.random.default_rng(0)
    for size in 0, 10, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="damaged"):
            rlnb.load(tmp_path)
    for position in rng.integers(len(whole), size=25):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        try:
            assert rlnb.load(tmp_path).state == agent.state
        except ValueError as error:
            assert "damaged" in str(error)
    with pytest.raises(FileNotFoundError, match="no saved agent"):
        rlnb.load(tmp_path / "elsewhere")


def test_a_file_runs_no_code(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    make_small_agent("DDPG").save(tmp_path)
    saved = read_archive(path := tmp_path / "agent.npz", "rlnb agent", 2)

    write_archive(path, "rlnb agent", 2, saved | {"origin": saved["origin"] | {"id": "planted:Env-v0"}})
    assert rlnb.load(tmp_path).act(np.zeros(3)).shape == (1,)
    write_archive(path, "rlnb agent", 2, saved | {"algorithm": "planted.Agent"})
    with pytest.raises(ValueError, match="not defined here"):
        rlnb.load(tmp_path)

    index = json.dumps({"format": "rlnb agent", "version": 1, "tree": {"array": "0"}}).encode()
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in ("index", np.frombuffer(index, np.uint8)), ("0", np.array([print], object)):
            np.save(member := io.BytesIO(), array)
            archive.writestr(f"{name}.npy", member.getvalue())
    with pytest.raises(ValueError, match="damaged"):
        rlnb.load(tmp_path)
