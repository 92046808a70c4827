import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rlinfer import RLInferError, recsys

TABLE = pd.DataFrame(
    {
        "user": ["b", "a", "a", "a"],
        "item": [10, 30, 20, 10],
        "time": ["2024-01-01 09:00", "2024-01-02 08:00", "2024-01-01 23:00", "2024-01-01 07:00"],
        "click": [1, 0, 1, 0],
    }
)
RATINGS = [(2, 7, 5, 978300760), (1, 9, 3, 978300000), (1, 7, 4, 978200000), (1, 8, 2, 978400000)]
KUAIRAND = (
    "user_id,video_id,date,hourmin,time_ms,is_click,is_like,is_follow,is_comment,is_forward,"
    "is_hate,long_view,play_time_ms,duration_ms,profile_stay_time,comment_stay_time,"
    "is_profile_enter,is_rand,tab\n"
)


def lines(separator, end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in RATINGS)


def test_events_are_put_in_order_and_a_day_is_a_visit():
    log = recsys.read_log(TABLE, responses="click")
    assert log.users[log.user].tolist() == ["a", "a", "a", "b"]
    assert log.items[log.item].tolist() == [10, 20, 30, 10]
    assert log.responses[:, 0].tolist() == [False, True, False, True]
    assert log.visit[0] == log.visit[1] != log.visit[2]


def test_a_file_as_people_save_it_reads_like_the_table(tmp_path):
    untidy = TABLE.assign(click=["TRUE", "FALSE", "TRUE", "FALSE"]).iloc[::-1]
    untidy.to_csv(tmp_path / "log.csv", sep=";", index=False, encoding="utf-8-sig")
    read = recsys.read_log(tmp_path / "log.csv", responses="click").to_frame()
    assert read.equals(recsys.read_log(TABLE, responses="click").to_frame())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.rename(columns={"item": "items"}), "lacks 1 column: 'item'. Did you mean `items`"),
        (TABLE.assign(click=0), "no positive responses"),
        (TABLE.assign(click=[1, 0, 4, 0]), r"other than 0 and 1 in 1 row \(first: 4 in row 3"),
        (TABLE.assign(user=["a", None, "a", "b"]), "`user` has no value in 1 row"),
        (TABLE.assign(time=["1", "2", "soon", "4"]), "'soon' in row 3"),
        (TABLE.assign(time=[1, 2, np.inf, 4]), "finite number"),
        (TABLE.assign(time="01/02/2024"), "year first"),
        (pd.concat([TABLE, TABLE["click"]], axis=1), "several columns named `click`"),
        (TABLE.iloc[:0], "no rows"),
        ([1, 2], "DataFrame or a path"),
    ],
)
def test_an_unusable_log_is_refused(table, message):
    with pytest.raises(RLInferError, match=message):
        recsys.read_log(table, responses="click")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ratings.csv", "userId,movieId,rating,timestamp\n" + lines(",")),
        ("ratings.dat", lines("::")),
        ("ratings.dat", "\ufeff" + lines("::", "\r\n")),
        ("u.data", lines("\t")),
    ],
)
def test_the_movielens_layouts_read_alike(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    log = recsys.read_movielens(tmp_path)
    assert log.items[log.item].tolist() == [7, 9, 8, 7]
    assert log.responses.astype(int).tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1::2::3\n", "has 3 columns"),
        ("1::2::9::5\n", "no rating from 0.5 to 5"),
        ("1::2::3::4\n1::2\n", "`rating` has no value in 1 row"),
        ("1::2::3::4\n1::2::3::4::5\n", "Cannot read"),
        ("userId,movieId,rating\n1,2,3\n", "lacks 1 column: 'timestamp'"),
    ],
)
def test_damaged_ratings_are_refused(tmp_path, text, message):
    (tmp_path / "ratings.dat").write_text(text)
    with pytest.raises(RLInferError, match=message):
        recsys.read_movielens(tmp_path / "ratings.dat")


def test_a_folder_without_a_log_is_refused(tmp_path):
    with pytest.raises(RLInferError, match="neither a file nor a folder that holds"):
        recsys.read_kuairand(tmp_path)


def test_the_papers_study_reads_only_kuairands_standard_logs(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    for video, name in enumerate(["standard_4_08", "standard_4_22", "random_4_22"]):
        event = f"0,{video},20220408,2300,1649433540000,1,0,0,0,0,0,1,9,9,0,0,0,1,1\n"
        (tmp_path / "data" / f"log_{name}_pure.csv").write_text(KUAIRAND + event)
    (tmp_path / "ratings.dat").write_text("1::2::5::978300760\n")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    logs = importlib.import_module("recommendation_data").paper_logs(tmp_path, tmp_path)
    assert list(logs["kuairand"].items) == [0, 1]
    assert list(recsys.read_kuairand(tmp_path, logs="random").items) == [2]
    with pytest.raises(RLInferError, match="`logs` must be one of"):
        recsys.read_kuairand(tmp_path, logs="both")


def test_kuairand_logs_are_read_together_with_days_in_beijing(tmp_path):
    (tmp_path / "data").mkdir()
    before_midnight = "0,5,20220408,2300,1649433540000,1,0,0,0,0,0,1,9,9,0,0,0,1,1\n"
    after_midnight = "0,6,20220409,0,1649433660000,0,1,0,0,0,1,0,9,9,0,0,0,0,1\n"
    (tmp_path / "data" / "log_standard.csv").write_text(KUAIRAND + before_midnight)
    (tmp_path / "data" / "log_random.csv").write_text(KUAIRAND + after_midnight)
    log = recsys.read_kuairand(tmp_path)
    positive = [[kind for kind in log.kinds if row[kind]] for _, row in log.to_frame().iterrows()]
    assert positive == [["click", "long_view"], ["like", "hate"]]
    assert log.visit[0] != log.visit[1]
