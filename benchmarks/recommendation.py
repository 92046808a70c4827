"""The recommendation study. Finished runs are kept, so an interrupted command resumes.

python benchmarks/recommendation.py                 the published study and its radar chart
python benchmarks/recommendation.py --quick         all eight agents on the synthetic model
python benchmarks/recommendation.py --responses     the response model against popularity
python benchmarks/recommendation.py --sensitivity   what the diversity ratio depends on
python benchmarks/recommendation.py --cost          time and memory of one full configuration
python benchmarks/recommendation.py --paper KUAIRAND ML_1M    the paper's 19 configurations
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import pandas as pd
from recommendation_data import LATEST_SMALL, write_simulated_kuairand

from rlinfer import RLInferError, recsys
from rlinfer.extras import require
from rlinfer.reports import Summary, Table, fixed

RUNS = Path(__file__).parent / "runs" / "recommendation"
RADAR = Path(__file__).parents[1] / "docs" / "figures" / "recommendation-radar.png"
CENTRAL = recsys.Configuration("like", (1, 2), 5)


def show(title, frame, decimals=2):
    def cell(value):
        if isinstance(value, float):
            return "" if pd.isna(value) else fixed(value, decimals)
        return str(value)

    rows = [list(map(cell, row)) for row in frame.itertuples(index=False)]
    print(Summary(title, [], [Table(title, list(frame), rows)]).as_markdown(), flush=True)


def across_problems(tidy):
    """Lay estimates out by agent and problem, with the half-widths of their intervals."""
    reach = tidy["conf_high"] - tidy["estimate"]
    cells = tidy["estimate"].map("{:.1f}".format) + reach.map(" ± {:.1f}".format)
    cells = tidy.assign(cell=cells, problem=tidy["reward"] + " " + tidy["patience"])
    return cells.pivot_table("cell", "agent", "problem", "first", sort=False).reset_index()


def report(name, study):
    """Print a study, and keep its tidy table beside its runs."""
    print(study.summary(), end="\n\n")
    show(f"{name}: diversity over the most diverse baseline's", study.diversity_ratios())
    study.tidy().to_csv(RUNS / f"{name}.csv", index=False)


def movielens_model():
    return recsys.fit_response_model(recsys.read_movielens(LATEST_SMALL))


def quick():
    model = recsys.synthetic_response_model(n_items=300)
    settings = recsys.Settings(iterations=200, sessions=64)
    print(recsys.run_study(model, recsys.Configuration(), settings=settings).summary())


def responses():
    log = recsys.read_movielens(LATEST_SMALL)
    for split in ("global", "user"):
        scores = recsys.validate_response_model(log, split=split)
        show(f"The last 20% of events, split {split}", scores.reset_index(), decimals=3)


def published():
    model = movielens_model()
    studies = [
        recsys.run_study(model, problem, seeds=3 if problem.slate_size == 5 else 1, folder=RUNS)
        for problem in recsys.paper_configurations("movielens")
    ]
    runs = pd.concat([study.runs for study in studies], ignore_index=True)
    movielens = recsys.StudyResults(runs, recsys.Settings())
    report("latest-small", movielens)
    at_five = movielens.tidy().query("slate_size == 5")
    for metric in ("diversity", "total_reward"):
        show(f"{metric} at M = 5", across_problems(at_five[at_five["metric"] == metric]))
    gaps = movielens.compare("RLCP", "Top-M").query("slate_size == 5 and metric == 'diversity'")
    show("Diversity of RLCP less Top-M", across_problems(gaps.assign(agent="RLCP less Top-M")))
    columns = ["diversity", "unpruned_diversity", "set_size", "ild"]
    columns += ["raw_miss", "capped_miss", "served_miss"]
    show("Means of all runs", runs.groupby("agent", sort=False)[columns].mean().reset_index())
    show("Cost", pd.DataFrame({"CPU minutes": [runs["cpu_seconds"].sum() / 60]}))
    RADAR.parent.mkdir(exist_ok=True)
    movielens.plot_radar().savefig(RADAR, dpi=90)

    with tempfile.TemporaryDirectory() as folder:
        write_simulated_kuairand(Path(folder, "log_simulated.csv"))
        model = recsys.fit_response_model(recsys.read_kuairand(folder))
    problem = recsys.Configuration("click", (1, 2), 5)
    report("simulated-kuairand", recsys.run_study(model, problem, folder=RUNS))


def sensitivity():
    model = movielens_model()
    cases = {
        "as published": (model, {}),
        "ε = 0.005": (model, {"epsilon": 0.005}),
        "squeezed probabilities": (model.squeezed(), {}),
        "random features": (model, {"features": "random"}),
        "2,000 rounds": (model, {"iterations": 2000}),
    }
    rows = []
    for name, (world, changes) in cases.items():
        settings = recsys.Settings(**changes)
        study = recsys.run_study(world, CENTRAL, seeds=1, settings=settings, folder=RUNS)
        runs, ratios = study.runs.set_index("agent"), study.diversity_ratios().iloc[0]
        variant = runs.loc[runs.loc[["RLCP", "RLCP-Single"], "diversity"].idxmax()]
        baselines = runs.loc[["A2C", "DDPG", "TD3", "HAC"]]
        rows.append(
            {"case": name, "ratio": ratios["ratio"], "variant": variant.name}
            | dict(variant[["diversity", "unpruned_diversity", "set_size", "total_reward"]])
            | {"best baseline's reward": baselines["total_reward"].max()}
        )
    show(f"{CENTRAL}, one seed", pd.DataFrame(rows))


def cost():
    started = time.perf_counter()
    recsys.run_study(movielens_model(), recsys.Configuration("like", (0.4, 2), 5), seeds=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{time.perf_counter() - started:.0f} s on the clock, peak memory {peak:.2f} GB")


def paper(kuairand, movielens, seeds, iterations):
    settings = recsys.Settings(iterations=iterations)
    logs = {
        "kuairand": recsys.read_kuairand(kuairand),
        "movielens": recsys.read_movielens(movielens),
    }
    for name, log in logs.items():
        model, problems = recsys.fit_response_model(log), recsys.paper_configurations(name)
        study = recsys.run_study(model, problems, seeds=seeds, settings=settings, folder=RUNS)
        report(name, study)
        study.plot_radar().savefig(RUNS / f"{name}.png")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    modes = parser.add_mutually_exclusive_group()
    for mode in (quick, responses, sensitivity, cost):
        modes.add_argument(f"--{mode.__name__}", dest="mode", action="store_const", const=mode)
    modes.add_argument("--paper", nargs=2, metavar=("KUAIRAND", "ML_1M"), help="their folders")
    parser.add_argument("--seeds", type=int, default=3, help="with --paper")
    parser.add_argument("--iterations", type=int, default=1000, help="with --paper")
    arguments = parser.parse_args()
    try:
        if arguments.mode is not responses:
            require("torch", "deep", "The study").set_num_threads(1)
        if arguments.paper:
            paper(*arguments.paper, arguments.seeds, arguments.iterations)
        else:
            (arguments.mode or published)()
    except RLInferError as error:
        parser.exit(2, f"{error}\n")
    print(f"{time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
