"""A study's runs, with intervals over seeds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from rlinfer.arguments import as_list, number_in, one_of
from rlinfer.errors import RLInferError, listed
from rlinfer.recsys.settings import BASELINES, VARIANTS, Settings
from rlinfer.recsys.study.radar import draw_radar
from rlinfer.recsys.study.report import PROBLEM, study_summary
from rlinfer.reports import Reported, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class StudyResults(Reported):
    """What `run_study` measured, with intervals over the seeds.

    Attributes
    ----------
    runs : DataFrame
        One row for each configuration, agent and seed, and one column for each metric.
    settings : Settings
        How the agents were trained and measured.
    notes : tuple of str
        Further notes for the summary, such as that the folder held runs with other settings.

    Examples
    --------
    >>> from rlinfer.recsys import Configuration, run_study, synthetic_response_model
    >>> model = synthetic_response_model(n_items=100)
    >>> brief = Settings(sessions=8, users=8)
    >>> study = run_study(model, Configuration(), agents="Random", settings=brief)
    >>> study.runs["seed"].tolist()
    [0, 1, 2]
    """

    runs: pd.DataFrame
    settings: Settings
    notes: tuple[str, ...] = ()

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return one row for each configuration, agent and metric, with a t interval over seeds.

        The interval is NaN with one seed. It covers training and simulation noise, and treats the
        response model as the truth.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the coverage of each interval.

        Returns
        -------
        DataFrame
            The columns reward, patience, slate_size, agent, metric, seeds, estimate, std_error,
            conf_low and conf_high.

        Examples
        --------
        >>> from rlinfer.recsys import Configuration, run_study, synthetic_response_model
        >>> model = synthetic_response_model(n_items=100)
        >>> brief = Settings(sessions=8, users=8)
        >>> study = run_study(model, Configuration(), agents="Random", settings=brief)
        >>> reward = study.tidy().set_index("metric").loc["total_reward"]
        >>> [round(float(reward[name]), 1) for name in ("conf_low", "estimate", "conf_high")]
        [5.5, 8.4, 11.3]
        """
        return _intervals(self._long(), [*PROBLEM, "agent", "metric"], alpha)

    def compare(self, a: str, b: str, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the differences between two agents, with t intervals that pair runs by seed.

        Parameters
        ----------
        a, b : str
            Two of the study's agents. The difference is a − b.
        alpha : float, default 0.05
            One minus the coverage of each interval.

        Returns
        -------
        DataFrame
            A row for each configuration and metric, with the columns of `tidy` but for the agent.

        Examples
        --------
        Training needs PyTorch, so these runs are made up:

        >>> runs = pd.DataFrame({"agent": ["RLCP"] * 3 + ["TD3"] * 3, "seed": [0, 1, 2] * 2})
        >>> runs["diversity"] = [30, 36, 39, 10, 14, 18]
        >>> runs = runs.assign(reward="click", patience="(1, 2)", slate_size=5)
        >>> study = StudyResults(runs, Settings())
        >>> study.compare("RLCP", "TD3")[["estimate", "conf_low", "conf_high"]].round(1)
           estimate  conf_low  conf_high
        0      21.0      18.5       23.5
        """
        long = self._long()
        agents = self.runs["agent"].unique()
        first = long[long["agent"] == one_of("agent", a, agents)]
        second = long[long["agent"] == one_of("agent", b, agents)]
        pairs = first.merge(second, on=[*PROBLEM, "seed", "metric"], suffixes=("_a", "_b"))
        pairs["value"] = pairs["value_a"] - pairs["value_b"]
        return _intervals(pairs, [*PROBLEM, "metric"], alpha)

    def diversity_ratios(self) -> pd.DataFrame:
        """Return each agent's catalogue diversity over that of the most diverse baseline.

        Returns
        -------
        DataFrame
            A row for each configuration. It names the `baseline`, and has a column for each agent
            that is no baseline. `ratio`, Si and Wei's headline figure, is the largest of the RLCP
            variants'.

        References
        ----------
        Si and Wei. Reinforcement learning with conformal action sets. arXiv:2610.08743.

        Examples
        --------
        Training needs PyTorch, so these runs are made up:

        >>> runs = pd.DataFrame({"agent": ["RLCP"] * 3 + ["TD3"] * 3, "seed": [0, 1, 2] * 2})
        >>> runs["diversity"] = [30, 36, 39, 10, 14, 18]
        >>> runs = runs.assign(reward="click", patience="(1, 2)", slate_size=5)
        >>> study = StudyResults(runs, Settings())
        >>> study.diversity_ratios()[["baseline", "ratio"]]
          baseline  ratio
        0      TD3    2.5
        """
        means = self._means("diversity")
        variants = means.columns.intersection(VARIANTS)
        baselines = means.columns.intersection(BASELINES)
        if variants.empty or baselines.empty:
            raise RLInferError(
                f"The ratio needs one of {listed(VARIANTS)} and one of {listed(BASELINES)}, but "
                f"this study has {listed(means.columns)}. Add them to `agents`."
            )
        ratios = means.drop(columns=baselines).div(means[baselines].max(axis=1), axis=0)
        ratios.insert(0, "ratio", ratios[variants].max(axis=1))
        ratios.insert(0, "baseline", means[baselines].idxmax(axis=1))
        return ratios.rename_axis(columns=None).reset_index()

    @property
    def capacity_warning(self) -> str | None:
        """A warning if some critic's top M missed more often than α, or else None.

        No threshold can then hold the capped sets at α: Si and Wei's condition (29) fails.
        """
        misses = self.runs.get("top_miss", pd.Series(dtype=float)).dropna()
        failed = int((misses > self.settings.alpha).sum())
        if not failed:
            return None
        return (
            f"In {failed} of {len(misses)} RLCP runs the critic's top M missed every near-best "
            f"item more often than alpha = {self.settings.alpha:g} (worst: {misses.max():.1%}), "
            "so no threshold could hold the capped sets at alpha. Train for longer, or raise "
            "`slate_size` or `epsilon`."
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """Lay out the tables of every configuration, with the half-widths of `tidy`'s intervals.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the coverage of each interval.

        Returns
        -------
        rlinfer.reports.Summary
            A report that prints as text, and can be written as HTML, LaTeX, Markdown or CSV.

        Examples
        --------
        >>> from rlinfer.recsys import Configuration, run_study, synthetic_response_model
        >>> model = synthetic_response_model(n_items=100)
        >>> brief = Settings(sessions=8, users=8)
        >>> study = run_study(model, Configuration(), agents="Random", settings=brief)
        >>> study.summary().tables[0].title
        'Sessions: click, patience (1, 2), M = 5, 3 seeds'
        """
        notes = list(self.notes)
        if self.capacity_warning:
            notes.append(self.capacity_warning)
        return study_summary(self.runs, self.tidy(alpha), self.settings, alpha, notes)

    def plot_radar(self, agents: Iterable[str] | None = None) -> "Figure":
        """Draw Si and Wei's radar chart: a panel for each reward and patience.

        Each axis is the agent's share of the best value in a configuration, averaged over slate
        sizes. Set size is inverted, so that further out is better everywhere.

        Parameters
        ----------
        agents : list of str, optional
            Which agents to draw. The default leaves out random slates, whose diversity would
            flatten that axis for the rest.

        Returns
        -------
        matplotlib.figure.Figure
            The chart.

        Examples
        --------
        >>> from rlinfer.recsys import Configuration, run_study, synthetic_response_model
        >>> model = synthetic_response_model(n_items=100)
        >>> brief = Settings(sessions=8, users=8)
        >>> study = run_study(model, Configuration(), agents="Random", settings=brief)
        >>> figure = study.plot_radar()
        >>> figure.axes[0].get_title()
        'click, patience (1, 2)'
        """
        present = list(self.runs["agent"].unique())
        chosen = [one_of("agents", name, present) for name in as_list(agents or [])]
        if chosen:
            drawn = list(dict.fromkeys(chosen))
        else:
            drawn = [name for name in present if name != "Random"] or present
        axes = {
            "Depth": self._means("depth"),
            "Catalogue\ndiversity": self._means("diversity"),
            "Intra-list diversity": self._means("ild"),
            "1 / set\nsize": 1 / self._means("set_size"),
        }
        return draw_radar({name: _shares_of_best(means[drawn]) for name, means in axes.items()})

    def _long(self) -> pd.DataFrame:
        """Return a row for each run and metric, with the number in the column `value`."""
        runs = self.runs.drop(columns="cpu_seconds", errors="ignore")
        long = runs.melt([*PROBLEM, "agent", "seed"], var_name="metric", ignore_index=False)
        return long.dropna().sort_index(kind="stable")

    def _means(self, metric: str) -> pd.DataFrame:
        """Return a metric's mean over seeds, by configuration (rows) and agent (columns)."""
        return self.runs.pivot_table(metric, index=PROBLEM, columns="agent", sort=False)


def _shares_of_best(means: pd.DataFrame) -> pd.DataFrame:
    """Divide each configuration's means by the best agent's, and average over slate sizes."""
    shares = means.div(means.max(axis=1), axis=0).fillna(0)
    return shares.groupby(["reward", "patience"], sort=False).mean()


def _intervals(long: pd.DataFrame, keys: list[str], alpha: float) -> pd.DataFrame:
    """Return a t interval for the mean `value` in each group of rows with the same `keys`."""
    level = 1 - number_in("alpha", alpha, 0, 1) / 2
    table = long.groupby(keys, sort=False)["value"].agg(
        seeds="size", estimate="mean", std_error="sem"
    )
    degrees_of_freedom = np.maximum(table["seeds"] - 1, 1)
    half_width = stdtrit(degrees_of_freedom, level) * table["std_error"]
    table["conf_low"] = table["estimate"] - half_width
    table["conf_high"] = table["estimate"] + half_width
    return table.reset_index()
