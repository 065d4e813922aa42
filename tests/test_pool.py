"One suite for the directory and for a real MongoDB."

import json
import pickle
import re
import resource
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pymongo
import pytest
from fleet import make_episode
from servers import Mongod

from rlnb import Pool

FLEET = sys.executable, str(Path(__file__).with_name("fleet.py"))


def test_an_episode_comes_back_as_it_went_in(location):
    frame = make_episode(3).assign(
        gear=np.int8([1, 2, 3]), road=pd.Categorical(["a", "b", "a"]), note=["=1+1", None, "ü"], fuel=[1, np.nan, 2],
        at=pd.date_range("2027-01-05", periods=3, freq="s", tz="Europe/Berlin"),
    )  # fmt: skip
    assert len(Pool(location)) == 0 and Pool(location).episodes(anything=1).empty
    before, name = pd.Timestamp.now("UTC").floor("ms"), Pool(location).add(frame, load=2**70, laden=True)
    pool = pickle.loads(pickle.dumps(Pool(location)))
    pd.testing.assert_frame_equal(pool.sample(1)[0], frame)
    row = pool.episodes().iloc[0].to_dict()
    assert before <= row.pop("start") <= pd.Timestamp.now("UTC")
    assert row == {"id": name, "length": 3, "return": frame["reward"].sum(), "load": 2**70, "laden": True}


def test_plain_columns_keep_their_types_and_samples_are_separate(location):
    frame = (
        make_episode(3)
        .astype({"obs_0": "float32"})
        .assign(a=np.uint32(7), b=np.int8(-1), c=np.float16(np.nan))
    )
    (pool := Pool(location)).add(frame)
    first, second = pool.sample(2)
    first.loc[:, "obs_1"] = 0.0
    pd.testing.assert_frame_equal(second, frame)


def test_labels_stay_text(location, tmp_path):
    pool, texts = (
        Pool(location),
        ["../../x", "a.b", "$ne", '{"$gt": ""}', "O'Neil\"", "司机", "007", "", "a\n\0b", ".*"],
    )
    for text in texts:
        pool.add(make_episode(2), driver=text, **{"fahrér": 7})
    pool = Pool(location)
    assert pool.episodes()["driver"].tolist() == texts == pool.to_dask()["driver"].compute()[::2].tolist()
    assert all(pool.episodes(driver=text)["driver"].tolist() == [text] for text in texts)
    assert (
        pool.episodes(driver=7).empty
        and pool.episodes(fahrér="7").empty
        and len(pool.episodes(fahrér=7.0)) == 10
    )
    assert all(
        re.fullmatch(r"\w{32}\.parquet|_index.jsonl", path.name)
        for path in tmp_path.rglob("*")
        if path.is_file()
    )


def test_filters_and_samples(location):
    pool, other = Pool(location), Pool(location)
    for length in 5, 1, 4, 2, 3:
        other.add(
            make_episode(length),
            driver="ab"[length % 2],
            start=pd.Timestamp(2027, 1, length, tz="Asia/Tokyo"),
        )
        assert length in pool.episodes(length=(1, None))["length"].tolist()

    def lengths(**filters):
        return pool.episodes(**filters)["length"].tolist()

    assert lengths() == lengths(driver=["a", "b"]) == [1, 2, 3, 4, 5] and lengths(driver=[]) == []
    assert lengths(driver="b", length=(2, 5)) == [3, 5] and lengths(
        start=(None, pd.Timestamp("2027-01-01 15:00"))
    ) == [1, 2]
    assert sorted(map(len, pool.sample(5))) == [1, 2, 3, 4, 5]
    assert list(map(len, pool.sample(3, rng=1))) == list(
        map(len, other.sample(3, rng=np.random.default_rng(1)))
    )
    assert np.bincount(list(map(len, pool.sample(150, rng=0, driver="b"))))[1::2] == pytest.approx(
        [50] * 3, abs=20
    )
    assert pool.to_dataset(driver="a").episodes()["length"].tolist() == [2, 4]
    for filters, message in [
        (dict(driver={"$ne": ""}), "must be text"),
        (dict(driver=re.compile("a")), "must be text"),
        (dict(drivr="a"), "Did you mean 'driver'"),
        (dict(length=(1, 2, 3)), "use a list"),
        (dict(length=("1", "3")), "length is number"),
        (dict(start=("2027", None)), "must be a time"),
        (dict(driver="c"), "No episode"),
    ]:
        with pytest.raises(ValueError, match=message):
            pool.sample(1, **filters)


def test_bad_episodes_leave_the_pool_as_it_was(location):
    pool, stale_pool = Pool(location), Pool(location)
    pool.add(good := make_episode(3))
    for frame, labels, message in [
        (good[:0], {}, "empty"),
        (good.drop(columns="reward"), {}, "lacks the column reward"),
        (good.assign(obs_1=[0, np.inf, 0]), {}, "obs_1 must be finite.* row 1"),
        (good.assign(action_1=0), {}, "2 action columns"),
        (good.assign(terminated=True), {}, "one episode at a time"),
        (good.assign(invalid=[1, "a", None]), {}, "Parquet cannot hold"),
        (good.assign(road="wet"), {"road": "dry"}, "neither id nor a label"),
        (good, {"reward": 1}, "label's name"),
        (good, {"a.b": 1}, "label's name"),
        (good, {"route": ["a"]}, "must be text"),
    ]:
        with pytest.raises(ValueError, match=message):
            stale_pool.add(frame, **labels)
    assert len(Pool(location)) == 1


def test_of_two_first_writers_with_other_widths_one_is_refused(location):
    first, second = Pool(location), Pool(location)
    second.refresh = lambda: None  # It looked just before the first one wrote.
    first.add(make_episode(2))
    with pytest.raises(ValueError, match="2 action columns"):
        second.add(make_episode(2).assign(action_1=0))
    assert len(Pool(location)) == 1


def test_dask_joins_episodes_with_other_columns_and_labels(location):
    pool = Pool(location)
    names = [pool.add(make_episode(2).assign(odometer=2**60 + 1, road=pd.Categorical(["a", "a"])), van=7)]
    names += [pool.add(make_episode(3).assign(road=pd.Categorical(["b"] * 3)), van="7", laden=True)]
    frame = (lazy := pool.to_dask()).compute()
    assert frame.dtypes.equals(lazy.dtypes) and frame["id"].tolist() == np.repeat(names, [2, 3]).tolist()
    assert frame["odometer"].dropna().tolist() == [2**60 + 1] * 2 and frame["laden"].count() == 3
    assert frame["van"].tolist() == [7, 7, "7", "7", "7"] and "".join(frame["road"]) == "aabbb"


def test_an_episode_larger_than_a_mongodb_document(location):
    Pool(location).add(frame := make_episode(500_000))
    assert len(Pool(location).store.fetch(Pool(location).episodes()["id"].tolist())[0]) > 20e6
    pd.testing.assert_frame_equal(Pool(location).sample(1)[0], frame)


def test_four_writers_and_their_deaths_lose_and_double_nothing(location):
    reader, confirmed = Pool(location), []
    writers = [
        subprocess.Popen([*FLEET, "write_episodes", location, str(n)], stdout=subprocess.PIPE, text=True)
        for n in range(4)
    ]
    try:
        for _ in range(15):
            confirmed += [writer.stdout.readline().strip() for writer in writers]
            assert set(confirmed) <= set(reader.episodes()["id"])
    finally:
        for writer in writers:
            writer.kill()
            confirmed += writer.communicate()[0].split()
    for pool in reader, Pool(location):
        stored = pool.episodes()
        assert set(confirmed) <= set(stored["id"]) and len(stored) <= len(confirmed) + 4
        assert not stored.duplicated(["writer", "number"]).any()
        assert (pool.to_dataset().episodes()["length"] == 1000).all()


def test_a_writer_killed_just_before_its_commit_leaves_no_trace(location):
    (pool := Pool(location)).add(make_episode(2))
    assert subprocess.run([*FLEET, "kill_before_commit", location]).returncode == -9
    assert len(pool) == len(Pool(location)) == 1
    pool.add(make_episode(3))
    assert Pool(location).episodes()["length"].tolist() == [2, 3]


def test_a_retry_after_a_lost_confirmation_stores_one_episode(location, monkeypatch):
    pool = Pool(location)
    commit = pool.store.commit

    def commit_without_confirmation(*arguments):
        commit(*arguments)
        commit(*arguments)
        raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(pool.store, "commit", commit_without_confirmation)
        pool.add(make_episode(2), van=1)
    assert [pool.add(make_episode(2), van=1)] == Pool(location).episodes()["id"].tolist()
    pool.add(make_episode(2), van=1)
    assert len(pool) == 2


def test_a_directorys_index_is_only_a_cache(tmp_path):
    pool, index = Pool(tmp_path / "a"), tmp_path / "a/_index.jsonl"
    names = [pool.add(make_episode(length)) for length in (1, 2, 3)]
    index.write_bytes(index.read_bytes()[:-40])
    (tmp_path / f"a/{names[0]}.parquet").unlink()
    shutil.copy(tmp_path / f"b/{Pool(tmp_path / 'b').add(make_episode(4))}.parquet", tmp_path / "a")
    assert Pool(tmp_path / "a").episodes()["length"].tolist() == [2, 3, 4]
    index.unlink()
    Pool(tmp_path / "a").add(make_episode(5))
    assert pool.episodes()["length"].tolist()[-4:] == [2, 3, 4, 5]
    assert len(pd.read_parquet(tmp_path / "a")) == 14


def test_damaged_foreign_and_newer_files_are_named(tmp_path):
    path = tmp_path / f"{Pool(tmp_path).add(make_episode(100))}.parquet"
    path.write_bytes((data := path.read_bytes())[:200] + bytes(8) + data[208:])
    with pytest.raises(ValueError, match=f"{path.stem} is damaged"):
        Pool(tmp_path).sample(1)
    make_episode(2).to_parquet(tmp_path / "mine.parquet")
    with pytest.raises(ValueError, match="mine.parquet cannot be read as an episode"):
        Pool(tmp_path)
    Pool(tmp_path / "new").store.index.append(json.dumps({"facts": {}, "version": 2}))
    with pytest.raises(ValueError, match="Upgrade rlnb"):
        Pool(tmp_path / "new")


def assert_raises_without_password(error, message, call):
    with pytest.raises(error, match=message) as caught:
        call()
    assert "cret" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        "mongo://u:secret@h/d",
        "mongodb://u:1/secret@h/d",
        "mongodb://u:se:cret@h/d",
        "mongodb://u:secret",
        "mongodb://u:secret/d",
        Path("mongodb://u:secret@h/d"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    assert_raises_without_password(ValueError, "mongodb://", lambda: Pool(url))


def test_a_server_that_dies_loses_nothing_and_shows_no_password(mongod, tmp_path):
    with Mongod(tmp_path) as server:
        (admin := Pool(f"{server.url}/fleet")).store._database.command(
            "createUser", "ada", pwd="secret", roles=[]
        )
        admin.close()
        url = f"{server.url}/fleet".replace("//", "//ada:secret@")
        short_timeout = "?serverSelectionTimeoutMS=2000"
        wrong = url.replace("secret", "secret2")
        assert_raises_without_password(OSError, "Authentication failed", lambda: Pool(wrong))
        (pool := Pool(url + short_timeout)).add(make_episode(2))
        assert repr(pool) == f"Pool('{server.url}/fleet')"
        server.kill()
        started = time.monotonic()
        assert_raises_without_password(
            ConnectionError, f"{server.port}/fleet does not answer", lambda: pool.add(make_episode(3))
        )
        assert_raises_without_password(
            ConnectionError, f"{server.port}/fleet does not answer", lambda: Pool(url)
        )
        assert time.monotonic() - started < 25  # pymongo's own default is 30.
        server.start()
        pool.add(make_episode(3))
        assert Pool(url).to_dataset().episodes()["length"].tolist() == [2, 3]


def test_an_episode_is_on_disk_when_add_returns(mongod, tmp_path):
    with Mongod(tmp_path) as server:
        for index in range(3):
            (pool := Pool(f"{server.url}/fleet_{index}")).add(make_episode(2))
            time.sleep(0.15)  # Past the periodic flush that covers the first episode
            pool.add(make_episode(3))
            server.kill(), server.start()
            assert Pool(f"{server.url}/fleet_{index}").episodes()["length"].tolist() == [2, 3]


def test_add_outlasts_an_election(mongod, tmp_path):
    with Mongod(tmp_path, replica_set=True) as server, pymongo.MongoClient(server.url) as admin:
        admin.admin.command("ping")  # Waits for the first election
        (pool := Pool(f"{server.url}/fleet?replicaSet=test")).add(make_episode(2))
        admin.admin.command("replSetStepDown", 6, secondaryCatchUpPeriodSecs=0, force=True)
        started = time.monotonic()
        pool.add(make_episode(3))
        assert time.monotonic() - started > 4 and pool.episodes()["length"].tolist() == [2, 3]
        pool.close()


def test_a_request_that_an_election_interrupts_is_repeated(mongod, monkeypatch):
    pool = Pool(f"{mongod.url}/interrupted")
    insert = pool.store._insert

    def interrupt_once(*args):
        monkeypatch.undo()
        insert(*args)
        raise pymongo.errors.NotPrimaryError("stepped down")

    monkeypatch.setattr(pool.store, "_insert", interrupt_once)
    assert [pool.add(make_episode(2))] == Pool(f"{mongod.url}/interrupted").episodes()["id"].tolist()


@pytest.mark.parametrize("deleted_count, added_count", [(1, 1), (2, 1), (1, 3), (3, 2)])
def test_open_readers_see_episodes_added_after_a_deletion(location, deleted_count, added_count):
    writer, lengths = Pool(location), [1, 2, 3]
    ids = [writer.add(make_episode(length)) for length in lengths]
    readers = [Pool(location) for _ in range(3)]
    for episode_id in ids[-deleted_count:]:
        if location.startswith("mongodb"):
            writer.store._episodes.delete_one({"id": episode_id})
        else:
            Path(location, f"{episode_id}.parquet").unlink()
    added = [writer.add(make_episode(4 + index)) for index in range(added_count)]
    expected = lengths[:-deleted_count] + list(range(4, 4 + added_count))
    assert readers[0].episodes()["id"].tolist()[-added_count:] == added
    assert readers[0].to_dataset().episodes()["length"].tolist() == expected
    assert set(map(len, readers[1].sample(50, rng=0))) == set(expected)
    assert len(readers[2].to_dask().compute()) == sum(expected)
    assert list(map(len, readers)) == [len(expected)] * 3


@pytest.mark.parametrize("free_bytes", [0, 1, 40, -1])
def test_a_full_disk_raises_and_the_retry_is_visible(free_bytes, tmp_path):
    writer, reader, index = Pool(tmp_path), Pool(tmp_path), tmp_path / "_index.jsonl"
    labels = dict(start=pd.Timestamp(2027, 1, 4))
    for _ in range(30):  # Until the index is larger than an episode's file
        before = index.stat().st_size if index.exists() else 0
        writer.add(make_episode(2), **labels)
    size, limits = index.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + free_bytes % (size - before), limits[1]))
    try:
        with pytest.raises(OSError, match="disk is full" if free_bytes else "too large"):
            writer.add(make_episode(2), **labels)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(reader) == len(Pool(tmp_path)) == 30
    assert writer.add(make_episode(2), **labels) in reader.episodes()["id"].tolist()
    assert len(reader) == len(Pool(tmp_path)) == 31
