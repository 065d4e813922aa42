"Datasets, from every source and in every file."

import json
import pickle
import sys

import gymnasium as gym
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import Counter, Sampler, make_small_agent
from minari.data_collector import EpisodeBuffer

from rlnb import Dataset
from rlnb.data.formats import map_arrays

NESTED = spaces.Dict(
    {
        "z/$": spaces.Box(0, 255, (8, 8, 1), np.uint8),
        "a": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, ())]),
    }
)
SPACES = [
    (spaces.Box(-np.inf, np.inf, (12,), np.float64), spaces.Box(-2, 2, (2, 2))),
    (NESTED, spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])),
    (spaces.MultiBinary(3), spaces.MultiDiscrete([2, 5], start=[1, -2])),
]


def make_arrays(count=6, **changes):
    obs = np.arange(2.0 * count).reshape(count, 2) / 8
    flags = dict(terminated=np.arange(count) == 1, truncated=np.arange(count) == 3)
    return (
        dict(obs=obs, action=obs[:, :1] - 0.5, reward=1000.25 + np.arange(count), next_obs=obs + 0.25)
        | flags
        | changes
    )


def make_corrupt_arrays(name, row, value):
    array = make_arrays()[name].astype(float if isinstance(value, float) else object)
    array[(row, -1)[: array.ndim]] = value
    return {name: array}


def assert_same_dataset(first, second):
    map_arrays(np.testing.assert_array_equal, first.log, second.log)
    assert (first.observation_space, first.action_space) == (second.observation_space, second.action_space)


@pytest.mark.parametrize("suffix", ["npz", "parquet", "csv"])
@pytest.mark.parametrize("seen, action_space", SPACES)
def test_a_round_trip_changes_nothing(seen, action_space, suffix, tmp_path):
    def sample_space(space, seed):
        space.seed(seed)
        return map_arrays(lambda *rows: np.stack(rows), *(space.sample() for _ in range(6)))

    given = dict(observation_space=seen, action_space=action_space)
    dataset = Dataset.from_arrays(
        **make_arrays(
            obs=sample_space(seen, 0), action=sample_space(action_space, 1), next_obs=sample_space(seen, 2)
        ),
        **given,
    )
    dataset.save(path := tmp_path / f"a [b] ü.{suffix}")
    assert_same_dataset(Dataset.load(path, **given if suffix == "csv" else {}), dataset)
    assert_same_dataset(Dataset.concat(dataset.split()), dataset)
    assert dataset.episodes()["length"].tolist() == list(map(len, dataset.split())) == [2, 2, 2]
    assert len(dataset.plot().axes) == 3 and dataset.describe().loc["return", "mean"] == 2005.5


def test_a_dataset_is_its_own_copy():
    dataset = Dataset.from_arrays(**(given := make_arrays()))
    assert dataset.truncated[-1] and not given["truncated"][-1]
    given["obs"][:] = given["reward"][:] = 9
    assert_same_dataset(dataset, Dataset.from_arrays(**make_arrays()))
    with pytest.raises(ValueError, match="read-only"):
        dataset.obs[0] = 1


@pytest.mark.parametrize(
    "changes, message",
    [
        (make_corrupt_arrays("obs", 4, np.nan), "obs_1 .* missing or NaN in row 4"),
        (make_corrupt_arrays("next_obs", 2, 1e39), "next_obs_1 must be finite.* row 2"),
        (make_corrupt_arrays("reward", 3, None), "reward .* missing or NaN in row 3"),
        (make_corrupt_arrays("reward", 3, "n/a"), "reward .* 'n/a' in row 3"),
        (make_corrupt_arrays("terminated", 5, 0.5), "terminated must be true or false, but is 0.5 in row 5"),
        (make_corrupt_arrays("action", 2, np.inf), "action_0 must be finite.* row 2"),
        (dict(action_space=spaces.Box(-0.5, 0.5, (1,))), "action_0 must be inside .* 0.75 in row 5"),
        (dict(action=[0, 1, 2, 3, 0, 0], action_space=spaces.Discrete(3)), "action_0 .* 3 in row 3"),
        (dict(action_space=spaces.Discrete(3)), "action_0 must be a whole number .* row 0"),
        (dict(reward=np.ones(5)), "has 6 rows, but reward lacks row 5"),
        (dict(reward=np.ones((6, 2))), "reward must be one number"),
        (dict(obs=[[0, 1]] * 5 + [[0]]), r"obs has shape \(2,\) in row 0, but \(1,\) in row 5"),
        (dict(next_obs=np.ones((6, 3))), r"next_obs must have shape \(2,\)"),
        ({name: array[:0] for name, array in make_arrays().items()}, "empty"),
    ],
)
def test_bad_arrays_are_refused_with_the_column_and_row(changes, message):
    with pytest.raises(ValueError, match=message):
        Dataset.from_arrays(**make_arrays(**changes))


def test_episode_ends_without_flags():
    discontinuous = make_arrays(truncated=None)
    discontinuous["next_obs"][3] = 7
    assert Dataset.from_arrays(**discontinuous).episodes()["length"].tolist() == [2, 2, 2]
    shuffled = Dataset.from_arrays(**make_arrays(truncated=None, next_obs=np.ones((6, 2))))
    assert shuffled.episodes()["length"].tolist() == [2, 4]
    frame = shuffled.to_frame().assign(Episode=["a", None, "b", None, None, "c"])
    assert Dataset.from_frame(frame).episodes()["length"].tolist() == [2, 3, 1]


def map_cells(change, separator=";"):
    return lambda text: "\n".join(separator.join(map(change, line.split(","))) for line in text.split("\n"))


CSV_VARIANTS = {
    "tabs": map_cells(str, "\t"),
    "padding": map_cells(lambda cell: f" {cell} ", ","),
    "decimal commas": map_cells(lambda cell: cell.replace(".", ",").replace("True", "WAHR")),
    "quoted decimal commas": map_cells(lambda cell: f'"{cell.replace(".", ",")}"', ","),
    "thousands": map_cells(lambda cell: cell.replace(".", ",").replace("100", "1.00")),
    "spaced thousands": map_cells(lambda cell: cell.replace("100", "1\u202f00").replace("-", "\u2212")),
    "English thousands": map_cells(lambda cell: f'"{cell.replace("100", "1,00")}"', ","),
    "whole numbers": lambda text: text.replace(".0,", ",").replace("False", "0"),
    "upper case": lambda text: text.upper().replace("_", " "),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,,,,\n"),
    "titles": lambda text: 'sep=,\nReward log; van "7, März\n,,,\n\n' + text,
    "other columns": lambda text: "\n".join(f',"x\ny",{line},' for line in text.split()).replace(
        "x\ny", "note", 1
    ),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_a_spreadsheets_log_reads_like_the_clean_one(variant, tmp_path):
    (clean := Dataset.from_arrays(**make_arrays())).save(path := tmp_path / "log.csv")
    path.write_bytes(CSV_VARIANTS[variant](path.read_text().strip()).encode())
    assert_same_dataset(Dataset.load(path), clean)


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (lambda text: "Title\n\n" + text.replace("1002.25", ""), "reward .* missing or NaN in line 6"),
        (lambda text: text.replace("1002.25", "#DIV/0!"), "reward .* '#DIV/0!' in line 4"),
        (lambda text: text.replace("1002.25", '"1002,25"'), "mixes decimal points.*line 4"),
        (lambda text: text.replace("1002.25", "1002,25"), "line 4"),
        (lambda text: text[:-12], "8 cells, but line 7 has 6"),
        (lambda text: text.replace("obs_1", "obs_0", 1), "lacks the column obs_1"),
        (lambda text: text.replace("terminated", "finished"), "lacks the column terminated"),
        (lambda text: text.split()[0], "empty"),
        (lambda text: text.encode("utf-16").decode("latin-1"), "UTF-8"),
        (lambda text: "", "No header"),
    ],
)
def test_a_bad_log_names_the_cause(corrupt, message, tmp_path):
    Dataset.from_arrays(**make_arrays()).save(path := tmp_path / "log.csv")
    path.write_bytes(corrupt(path.read_text()).encode("latin-1"))
    with pytest.raises(ValueError, match=message):
        Dataset.load(path)


def test_d4rl_never_bootstraps_across_a_timeout(tmp_path):
    with h5py.File(path := tmp_path / "d4rl.hdf5", "w") as file:
        rows = np.arange(8, dtype=np.float32)[:, None]
        file.update(observations=rows, actions=rows / 10, rewards=rows, terminals=rows == 7)
        file.update({"timeouts": np.isin(rows[:, 0], [2, 5]), "infos/qpos": rows})
    dataset = Dataset.load(path)
    assert dataset.episodes()[["length", "terminated"]].to_numpy().tolist() == [
        [2, False],
        [2, False],
        [2, True],
    ]
    assert np.c_[dataset.obs, dataset.next_obs][:5].tolist() == [[0, 1], [1, 2], [3, 4], [4, 5], [6, 7]]


@pytest.fixture
def write_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(data_format):
        seen = np.random.default_rng(0).random((12, 2), np.float32)
        buffers = [
            EpisodeBuffer(
                observations={"x": np.arange(6) % 3 - 1, "y": seen[6 * n : 6 * n + 6]},
                actions=np.float32([[0.5, n]] * 5),
                rewards=[0.5 + n] * 5,
                terminations=[False] * 4 + [n == 0],
                truncations=[False] * 5,
                infos={},
            )
            for n in range(2)
        ]
        env = Sampler(spaces.Dict(x=NESTED["a"][0], y=spaces.Box(0, 1, (2,))))
        pair = dict(observation_space=env.observation_space, action_space=env.action_space)
        minari.create_dataset_from_buffers("mine-v0", buffers, data_format=data_format, **pair)
        return tmp_path / "mine-v0", seen

    return write


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_a_dataset_that_minari_wrote(write_minari, data_format):
    directory, seen = write_minari(data_format)
    dataset = Dataset.load(directory)
    assert dataset.episodes()[["return", "length"]].to_numpy().tolist() == [[2.5, 5], [7.5, 5]]
    np.testing.assert_array_equal(dataset.obs["y"], np.delete(seen, [5, 11], 0))
    np.testing.assert_array_equal(dataset.next_obs["y"], np.delete(seen, [0, 6], 0))
    assert_same_dataset(Dataset.from_minari(minari.load_dataset("mine-v0")), dataset)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_episode_needs_its_last_observation(write_minari):
    directory, seen = write_minari("hdf5")
    with h5py.File(directory / "data/main_data.hdf5", "a") as file:
        del file["episode_1/observations/y"]
        file["episode_1/observations/y"] = seen[:5]
    with pytest.raises(ValueError, match="Episode 1 has 5 steps, so it needs 6 observations"):
        Dataset.load(directory)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("shape", [(2,), (7, 7, 3)])
def test_a_minari_dataset_with_text_loads_its_numbers(shape, data_format, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    image = np.arange(4, dtype=np.uint8).repeat(np.prod(shape)).reshape(4, *shape)
    text, times = ["left", "right", "up", "down"], 1.8e9 + np.arange(4.0)[:, None]
    clock = spaces.Tuple([spaces.Text(9), spaces.Box(0, 2e9, (1,), np.float64)])
    space = spaces.Dict(image=spaces.Box(0, 255, shape, np.uint8), mission=spaces.Text(9), clock=clock)
    flags = dict(terminations=[False, False, True], truncations=[False] * 3, infos={})
    observations = dict(image=image, mission=text, clock=(text, times))
    buffer = EpisodeBuffer(observations=observations, actions=[0, 1, 0], rewards=[1.0] * 3, **flags)
    minari.create_dataset_from_buffers(
        "text-v0", [buffer], data_format=data_format, observation_space=space, action_space=spaces.Discrete(2)
    )
    dataset = Dataset.load(tmp_path / "text-v0")
    assert "ignored_text=obs['clock'][0] obs['mission']" in repr(dataset)
    map_arrays(
        np.testing.assert_array_equal, dataset.next_obs, dict(image=image[1:], clock=(None, times[1:]))
    )
    for suffix in "npz", "parquet":
        dataset.save(path := tmp_path / f"copy.{suffix}")
        joined = Dataset.concat([dataset, *Dataset.load(path).split()])
        assert joined.obs["clock"][1].tolist() == times[:3].tolist() * 2 and "obs['mission']" in repr(joined)


@pytest.mark.parametrize("source", ["arrays", "npz", "hdf5", "hdf5 without next_obs"])
def test_text_in_a_dict_observation_is_ignored(source, tmp_path):
    fields, text = make_arrays(), ["go left", "go right"] * 3
    numbers = {name: fields.pop(name) for name in ("obs", "next_obs")}
    if source == "arrays":
        dataset = Dataset.from_arrays(
            **fields, **{name: dict(x=x, mission=text) for name, x in numbers.items()}
        )
    else:
        for name in ["obs"] if "without" in source else numbers:
            fields |= {f"{name}/x": numbers[name], f"{name}/mission": text}
        if source == "npz":
            np.savez(path := tmp_path / "log.npz", **fields)
        else:
            with h5py.File(path := tmp_path / "log.hdf5", "w") as file:
                file.update(fields)
        dataset = Dataset.load(path)
    assert list(dataset.obs) == ["x"] and "ignored_text=obs['mission']" in repr(dataset)
    np.testing.assert_array_equal(dataset.next_obs["x"][0], numbers["next_obs"][0])


def test_numbers_with_a_stray_word_are_not_ignored_as_text():
    obs = dict(x=np.ones(6), y=[0.5] * 5 + ["n/a"])
    with pytest.raises(ValueError, match="must be a number"):
        Dataset.from_arrays(**make_arrays(obs=obs, next_obs=obs))


class UnpickleMarker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_no_file_runs_code(tmp_path, monkeypatch):
    marker = UnpickleMarker(str(tmp_path / "unpickled"))
    np.savez(tmp_path / "objects.npz", **make_arrays(obs=np.array([marker] * 6)))
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(marker))
    (tmp_path / "trap.py").write_text(f"open({marker.path!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "minari/data").mkdir(parents=True)
    spec = gym.envs.registration.EnvSpec("Trap-v0", "trap:Env").to_json()
    (tmp_path / "minari/data/metadata.json").write_text(json.dumps({"env_spec": spec, "data_format": "hdf5"}))
    for name in "objects.npz", "pickle.npz", "minari":
        with pytest.raises(ValueError, match="Cannot load"):
            Dataset.load(tmp_path / name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("suffix", ["npz", "parquet", "hdf5"])
def test_a_truncated_file_is_named(suffix, tmp_path):
    Dataset.from_arrays(**make_arrays()).save(
        whole := tmp_path / ("whole.npz" if suffix == "npz" else "whole.parquet")
    )
    (path := tmp_path / f"cut.{suffix}").write_bytes(whole.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"Cannot load .*cut.{suffix}"):
        Dataset.load(path)


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "log.hdf5").touch()
    with pytest.raises(ImportError, match=r"pip install .*\[hdf5\]"):
        Dataset.load(tmp_path / "log.hdf5")


@pytest.mark.parametrize("env", [Counter, gym.vector.SyncVectorEnv([Counter, Counter])])
def test_a_recording_is_whole_episodes(env):
    agent = make_small_agent("PPO", env)
    before, dataset = agent.state, Dataset.from_agent(agent, 200)
    expected = pd.DataFrame(dict(obs_0=[0, 1, 2], next_obs_0=[1, 2, 3], truncated=[0, 0, 1]))
    np.testing.assert_array_equal(dataset.to_frame()[expected.columns], np.tile(expected, (67, 1)))
    assert agent.state == before and len(np.unique(dataset.action)) > 50
