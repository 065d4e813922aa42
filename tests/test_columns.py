"A plant's own log: its columns, its times, and the files that it comes in."

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from rlnb import Dataset
from rlnb.core.spaces import get_column_names

COLUMNS = dict(obs=["Tank °C", "setpoint"], action="heater %", reward="reward", episode="batch", time="time")


def make_table():
    "Two batches of six rows, which run past midnight."
    rng, step = np.random.default_rng(0), np.tile(np.arange(6), 2)
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2026-03-04 23:58:30") + pd.to_timedelta(30 * step, "s"),
            "batch": np.repeat([9, 10], 6),
            "Tank °C": 1000 + np.arange(12) * 1.25,
            "setpoint": 50,
            "heater %": rng.integers(20, 82, 12),
            "reward": -np.arange(12) / 4,
            "note": "ok",
        }
    )


def assert_same(ours, theirs):
    np.testing.assert_equal(ours.log, theirs.log)
    assert ours.action_space == theirs.action_space


def test_rows_become_steps():
    table = make_table()
    data, kept = Dataset.from_frame(table, **COLUMNS), np.delete(np.arange(12), [5, 11])
    assert data.obs[:, 0].tolist() == (1000 + 1.25 * kept).tolist() == (data.next_obs[:, 0] - 1.25).tolist()
    assert data.reward.tolist() == (-kept / 4).tolist() and not data.terminated.any()
    assert data.episodes()["length"].tolist() == [5, 5] and isinstance(data.action_space, spaces.Box)
    for seed in range(5):
        assert_same(Dataset.from_frame(table.sample(frac=1, random_state=seed), **COLUMNS), data)
    assert_same(Dataset.from_frame(table.set_index(["batch", "time"]), **COLUMNS), data)
    assert_same(Dataset.from_frame(table.set_index("time")[::-1], **COLUMNS | dict(time=None)), data)
    assert_same(Dataset.from_frame(table, **COLUMNS | dict(time=None)), data)


def test_gaps_flags_and_a_reward_function():
    table = make_table().assign(tripped=[None] * 11 + [True])
    table.loc[5, ["heater %", "reward"]] = np.nan  # A last row needs only its observation.
    table = table.drop(index=2).sample(frac=1, random_state=0)
    data = Dataset.from_frame(table, **COLUMNS, terminated="tripped")
    assert data.episodes()[["length", "terminated"]].to_numpy().tolist() == [
        [1, False],
        [2, False],
        [6, True],
    ]
    assert Dataset.from_frame(table, **COLUMNS, max_gap="1min").episodes()["length"].tolist() == [4, 5]
    for reward in lambda x: x["Tank °C"].shift(-1), lambda x: x["Tank °C"].shift(-1).sort_index():
        data = Dataset.from_frame(table, **COLUMNS | dict(reward=reward))
        assert data.reward.tolist() == data.next_obs[:, 0].tolist()


@pytest.mark.parametrize(
    "values, expected",
    [
        ([0, 1, 2], spaces.Discrete(3)),
        ([True, False, True], spaces.Discrete(2)),
        ([-1.0, 1.0, 0.0], spaces.Discrete(3, start=-1)),
        ([1, 3, 2], spaces.Discrete(3, start=1)),
        ([0, 50, 100], spaces.Box(0, 100)),
        ([41, 43, 42], spaces.Box(41, 43)),
    ],
)
def test_whole_numbers_are_choices_or_quantities(values, expected):
    assert (
        Dataset.from_frame(make_table().assign(**{"heater %": values * 4}), **COLUMNS).action_space
        == expected
    )


def test_a_drifting_valve_is_a_quantity_under_any_name():
    rng, obs = np.random.default_rng(0), np.zeros((500, 1))
    steps = dict(obs=obs, reward=obs, next_obs=obs, terminated=obs)
    valve = (30 + 30 * np.sin(np.arange(500) / 20)).astype(int)
    assert isinstance(Dataset.from_arrays(**steps, action=valve).action_space, spaces.Box)
    assert Dataset.from_arrays(**steps, action=rng.integers(60, size=500)).action_space == spaces.Discrete(60)


def write_workbook(table, path):
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Plant": ["north"]}).to_excel(writer, sheet_name="About")
        table.to_excel(writer, sheet_name="Log", startrow=2, startcol=1, index=False)


def write_with_units(table, path):
    header, *rows = table.to_csv(index=False).splitlines()
    path.write_text(
        "\r\n".join(["Historian export", "", header.upper(), ",,°C,°C,%,,", *rows, ",,,,,,"]), "utf-8-sig"
    )


WRITERS = {
    "plain.csv": lambda table, path: table.to_csv(path),
    "german.csv": lambda table, path: table.to_csv(
        path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S"
    ),
    "american.txt": lambda table, path: table.to_csv(path, sep="\t", date_format="%m/%d/%y %I:%M:%S %p"),
    "british.csv": lambda table, path: table.to_csv(
        path, date_format="%d/%m/%Y %H:%M:%S", float_format="{:,.2f}".format
    ),
    "units.csv": write_with_units,
    "merged.csv": lambda table, path: table.assign(
        batch=table["batch"].astype(str).mask(table["batch"].duplicated())
    ).to_csv(path),
    "book.xlsx": write_workbook,
    "table.parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_read_as_the_clean_table_does(name, tmp_path):
    WRITERS[name](make_table(), tmp_path / name)
    assert_same(Dataset.load(tmp_path / name, **COLUMNS), Dataset.from_frame(make_table(), **COLUMNS))


def test_a_reward_function_sees_numbers_in_a_files_other_columns(tmp_path):
    make_table().to_csv(tmp_path / "log.csv", sep=";", decimal=",")
    assert (
        Dataset.load(tmp_path / "log.csv", **COLUMNS | dict(reward=lambda x: 2 * x["reward"])).reward[1]
        == -0.5
    )


@pytest.mark.parametrize(
    "column, value, message",
    [
        ("Tank °C", None, "Tank °C must be a finite number, but is missing or NaN in {}"),
        ("heater %", "Bad", "heater % must be a finite number, but is 'Bad' in {}"),
        ("heater %", 101, "heater % must be from 0 to 100, but is 101 in {}"),
        ("time", "soon", "time must be .* but is 'soon' in {}"),
        ("time", pd.Timestamp("2026-03-04 23:58:30"), "time is .* in both .* and {}"),
    ],
)
def test_errors_name_the_column_and_the_row(column, value, message, tmp_path):
    table, options = make_table().astype({column: object}), COLUMNS | dict(action_space=spaces.Box(0, 100))
    table.loc[3, column] = value
    table.to_csv(tmp_path / "log.csv")
    write_workbook(table, tmp_path / "log.xlsx")
    with pytest.raises(ValueError, match=message.format("row 3")):
        Dataset.from_frame(table, **options)
    for name, location in ("log.csv", "line 5"), ("log.xlsx", "row 7"):
        with pytest.raises(ValueError, match=message.format(location)):
            Dataset.load(tmp_path / name, **options)


def test_bad_options_are_named(tmp_path):
    for options, message in [
        (dict(obs=["Tank C"]), "Unknown column 'Tank C'. Did you mean 'Tank °C'"),
        (dict(episode=None), "pass episode="),
        (dict(action=None), "must each name a column"),
        (dict(episodes="batch"), "Did you mean 'episode'"),
        (dict(reward=lambda table: 1), "a number for each of 12 rows"),
        (dict(obs="time"), "time must be a finite number"),
        (dict(max_gap=1), "No row has a next one"),
    ]:
        with pytest.raises(ValueError, match=message):
            Dataset.from_frame(make_table(), **COLUMNS | options)
    (tmp_path / "log.xlsx").write_text("not a workbook")
    with pytest.raises(ValueError, match="Cannot load"):
        Dataset.load(tmp_path / "log.xlsx", **COLUMNS)


@pytest.mark.parametrize("suffix", [".npz", ".parquet"])
def test_names_and_masks_are_saved(suffix, tmp_path):
    table = make_table().assign(mode=[0, 2] * 6, off=True, low=[0, 1, 1] * 4, high=1)
    data = Dataset.from_frame(table, **COLUMNS | dict(action="mode", action_mask=["off", "low", "high"]))
    data.save(path := tmp_path / f"data{suffix}")
    assert_same(loaded := Dataset.load(path), data)
    assert get_column_names(loaded.observation_space) == ("Tank °C", "setpoint")
    assert loaded.action_mask[:2, 1].tolist() == [False, True] and loaded.next_action_mask[
        :3, 1
    ].tolist() == [1, 1, 0]
    with pytest.raises(ValueError, match="allowed by action_mask"):
        Dataset.from_frame(
            table.assign(mode=1), **COLUMNS | dict(action="mode", action_mask=["off", "low", "high"])
        )
    with pytest.raises(ValueError, match="same order"):
        Dataset.concat(
            [Dataset.from_frame(table, **COLUMNS | dict(obs=x)) for x in (["low", "high"], ["high", "low"])]
        )


STATES = np.arange(12.0).reshape(6, 2)
STEPS = dict(
    state=STATES[[0, 1, 3, 4]],
    action=[0, 1, 1, 0],
    reward=[1.0, 2, 3, 4],
    next_state=STATES[[1, 2, 4, 5]],
    done=[0, 1, 0, 1],
)


def write_groups(path, pattern, **names):
    with h5py.File(path, "w") as file:
        file["num_episodes"] = 2
        for episode, rows in enumerate([slice(2), slice(2, 4)]):
            for ours, theirs in names.items():
                file[pattern.format(name=theirs, episode=episode)] = (
                    True if theirs == "terminated" else np.array(STEPS[ours])[rows]
                )


def write_ring_buffer(path):
    names = dict(state="obs", action="act", reward="rew", next_state="obs_next", done="terminated")
    with h5py.File(path, "w") as file:
        file.attrs["_size"], file["last_index"] = 4, [0]
        for ours, theirs in names.items():
            file[f"_meta/{theirs}"] = np.roll(STEPS[ours], 1, 0)


def make_step_table():
    return pd.DataFrame({name: list(values) for name, values in STEPS.items()})


FOREIGN_WRITERS = {
    "cells.csv": lambda path: make_step_table().to_csv(path),
    "cells.parquet": lambda path: make_step_table().to_parquet(path),
    "rows.jsonl": lambda path: make_step_table().to_json(path, orient="records", lines=True),
    "batches.json": lambda path: path.write_text(
        json.dumps(
            {"type": "SampleBatch"}
            | dict(
                zip(
                    "obs actions rewards new_obs dones".split(),
                    (np.array(x).tolist() for x in STEPS.values()),
                    strict=True,
                )
            )
        )
    ),
    "arrays.npz": lambda path: np.savez(path, **{f"{name}s": x for name, x in STEPS.items()}),
    "d3rlpy.h5": lambda path: write_groups(
        path, "{name}_{episode}", state="observations", action="actions", reward="rewards", done="terminated"
    ),
    "robomimic.hdf5": lambda path: write_groups(
        path, "data/demo_{episode}/{name}", state="obs", action="actions", reward="rewards", done="dones"
    ),
    "tianshou.hdf5": write_ring_buffer,
}


@pytest.mark.parametrize("name", FOREIGN_WRITERS)
def test_other_layouts_need_no_options(name, tmp_path):
    FOREIGN_WRITERS[name](tmp_path / name)
    data = Dataset.load(tmp_path / name)
    assert (
        data.obs.tolist() == STEPS["state"].tolist()
        and data.next_obs[::2].tolist() == STEPS["next_state"][::2].tolist()
    )
    assert data.episodes()["return"].tolist() == [3, 7] and data.terminated.tolist() == STEPS["done"]
    assert data.action_space == spaces.Discrete(2)
