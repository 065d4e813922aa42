"Files that a release wrote open whole, act as they did, and train on."

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from released_tasks import MixedSensors, compute_actions, continue_training, make_batch

import rlnb
from rlnb.core.files import read_archive
from rlnb.training.migrations import VERSION

DIRECTORY = Path(__file__).parent / "released/version_1"
AGENTS = sorted(path.name for path in (DIRECTORY / "agents").iterdir())


def load_agent(name):
    with np.load(DIRECTORY / "agents" / name / "expected.npz") as file:
        expected = dict(file)
    return rlnb.load(DIRECTORY / "agents" / name, MixedSensors if name == "dqn_sensors" else None), expected


def assert_contains(new, old):
    "Every value of the tree `old` is in `new`."
    if isinstance(old, dict):
        for key in old.keys() - {"unsent"}:
            assert_contains(new[key], old[key])
    else:
        np.testing.assert_equal(new, old)


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_opens_whole_and_gives_the_stored_actions(name, tmp_path):
    agent, expected = load_agent(name)
    np.testing.assert_allclose(compute_actions(agent), expected["actions"], rtol=1e-4, atol=1e-5)
    agent.save(tmp_path)
    paths = tmp_path, DIRECTORY / "agents" / name
    assert_contains(*(read_archive(path / "agent.npz", "rlnb agent", 99) for path in paths))
    assert rlnb.load(tmp_path).config == agent.config


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in ("gradient_ppo", "mpdqn", "ppg", "qgpo")))
        for name in AGENTS
    ],
)
@pytest.mark.slow(unless="rdpg")
def test_an_agent_trains_on_as_it_did_in_the_release(name):
    agent, expected = load_agent(name)

    def get_largest_error():
        params = getattr(agent.state, "params", None) or agent.state.actor_params
        # The release trained QGPO's critics, which guide the rest, at a higher rate in their last layers.
        keys = [key for key in params if name != "qgpo" or "behaviour" in key]
        return max(np.abs(params[key].ravel()[:32] - expected[key]).max() for key in keys)

    error_before = get_largest_error()
    continue_training(name, agent)
    assert get_largest_error() < 1e-4 < 1e-3 < error_before


def test_a_released_checkpoint_keeps_its_encoding_under_the_new_defaults():
    saved, expected = load_agent("rdpg")
    agent = rlnb.RDPG((saved.observation_space, saved.action_space), hidden=(8,), memory_size=4)
    assert agent.config.normalize_observations and agent.init_checkpoint(DIRECTORY / "agents/rdpg")
    np.testing.assert_allclose(compute_actions(agent), expected["actions"], atol=1e-5)
    assert len(agent.replay) == 64 and not agent.config.normalize_observations


def test_a_released_checkpoint_keeps_its_sizes_unless_the_caller_sets_others():
    saved, expected = load_agent("rdpg")
    spaces = saved.observation_space, saved.action_space
    (agent := rlnb.RDPG(spaces)).init_checkpoint(DIRECTORY / "agents/rdpg")
    np.testing.assert_allclose(compute_actions(agent), expected["actions"], atol=1e-5)
    with pytest.raises(ValueError, match=r"has hidden=\(8,\), but this one has \(9,\)"):
        rlnb.RDPG(spaces, hidden=[9]).init_checkpoint(DIRECTORY / "agents/rdpg")


def test_the_format_version_is_raised_only_on_purpose():
    assert VERSION == 2


def test_a_config_keeps_its_values():
    stored = json.loads((DIRECTORY / "config.json").read_bytes())
    assert_contains(json.loads(str(rlnb.RDPGConfig.load(DIRECTORY / "config.json"))), stored)
    assert stored["gamma"] == 0.9 and stored["hidden"] != list(rlnb.RDPGConfig.hidden)


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
def test_a_dataset_opens_whole(suffix):
    dataset = rlnb.Dataset.load(DIRECTORY / f"dataset.{suffix}")
    for name, array in make_batch().items():
        np.testing.assert_allclose(getattr(dataset, name), array, rtol=1e-6 if suffix == "csv" else 0)
    assert dataset.episodes()["length"].tolist() == [8] * 4


def test_a_pool_opens_whole_and_takes_more_episodes(tmp_path):
    pool = rlnb.Pool(shutil.copytree(DIRECTORY / "pool", tmp_path / "pool"))
    agent, _ = load_agent("rdpg")
    np.testing.assert_allclose(pool.episodes(vehicle="van-7")["return"], agent.history["return"], rtol=1e-6)
    agent.use_pool(pool)
    pool.add(pool.sample(1)[0])
    assert len(agent.replay) == 64 and len(pool.to_dataset()) == 80


def test_a_study_opens_whole():
    runs, expected = rlnb.Study.load(DIRECTORY / "study").runs, pd.read_csv(DIRECTORY / "study/expected.csv")
    pd.testing.assert_frame_equal(runs.drop(columns="error"), expected.drop(columns="error"))
