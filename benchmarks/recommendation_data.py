"""The logs behind the recommendation study, and where its runs are kept."""

from pathlib import Path

from locations import OUTSIDE_DATA

from rlinfer import recsys

LATEST_SMALL = OUTSIDE_DATA / "ml_latest_small"
RUNS = Path(__file__).parent / "runs" / "recommendation"


def well_known_films(fewest_ratings=20):
    """Fit latest-small's films with enough ratings for their vectors to say what they are like."""
    table = recsys.read_movielens(LATEST_SMALL).to_frame().reset_index()
    known = table.groupby("item")["item"].transform("size") >= fewest_ratings
    log = recsys.read_log(table[known], responses=["click", "like", "star"])
    return recsys.fit_response_model(log)


def paper_logs(kuairand, movielens):
    """Read what Si and Wei read, which leaves out KuaiRand's log of random insertions."""
    return {
        "kuairand": recsys.read_kuairand(kuairand, logs="standard"),
        "movielens": recsys.read_movielens(movielens),
    }
