"""The logs behind the recommendation study's published figures."""

import numpy as np
import pandas as pd
from locations import OUTSIDE_DATA

from rlinfer import recsys

LATEST_SMALL = OUTSIDE_DATA / "ml_latest_small"

KUAIRAND_HEADER = (
    "user_id,video_id,date,hourmin,time_ms,is_click,is_like,is_follow,is_comment,is_forward,"
    "is_hate,long_view,play_time_ms,duration_ms,profile_stay_time,comment_stay_time,"
    "is_profile_enter,is_rand,tab"
)
RATES = {"is_click": 0.4, "long_view": 0.3, "is_like": 0.02} | dict.fromkeys(
    ["is_comment", "is_follow", "is_forward", "is_hate"], 0.002
)


def well_known_films(fewest_ratings=20):
    """Fit latest-small's films with enough ratings for their vectors to say what they are like."""
    table = recsys.read_movielens(LATEST_SMALL).to_frame().reset_index()
    known = table.groupby("item")["item"].transform("size") >= fewest_ratings
    log = recsys.read_log(table[known], responses=["click", "like", "star"])
    return recsys.fit_response_model(log)


def write_simulated_kuairand(path):
    """Write 300,000 simulated events of 2,000 users and 2,000 videos in KuaiRand's format."""
    truth = recsys.synthetic_response_model(2000, 2000, rates=RATES)
    log = recsys.simulate_log(truth, events=150)
    time = log["time"].dt
    log = log.assign(
        user_id=log["user"],
        video_id=log["item"],
        date=time.year * 10_000 + time.month * 100 + time.day,
        hourmin=time.hour * 100,
        time_ms=(log["time"] - pd.Timestamp("1970-01-01 08:00")) // np.timedelta64(1, "ms"),
        is_rand=1,
    )
    log.reindex(columns=KUAIRAND_HEADER.split(","), fill_value=0).to_csv(path, index=False)
