"""``ce.fit_graph``: a fitted model from a DAG and a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import networkx as nx

from causalexempt.errors import check_known, check_whole
from causalexempt.inference.fit import METHODS, fit_model
from causalexempt.inference.graphs.mechanisms import build
from causalexempt.inference.graphs.planning import plan
from causalexempt.inference.posterior import Posterior
from causalexempt.work import deadline_in


def fit_graph(
    graph: nx.DiGraph | Iterable[tuple[str, str]],
    data: Any,
    *,
    protected: str | Iterable[str] = (),
    output: str | None = None,
    threshold: float | Sequence[float] | None = None,
    mechanisms: str | Mapping[str, str | Sequence[Any]] | None = None,
    counts: str | None = None,
    latent: str | Iterable[str] = (),
    method: str = "auto",
    seed: int = 0,
    n_jobs: int | None = None,
    time_limit: float | None = None,
) -> Posterior:
    """Fit a causal model to a table from its graph, with a mechanism that suits each column.

    Parameters
    ----------
    graph : networkx.DiGraph or list of pairs
        The graph, or its ``(cause, effect)`` pairs. Each node is a column of ``data``, or is
        ``latent``.
    data : DataFrame or dict
        A row for each person. Cells may be missing.
    protected : str or list of str, default=()
        The columns that form the groups. Their joint distribution is fitted, edges or none.
    output : str, optional
        The column to audit. Leave it out to attach a trained model with ``with_predictor``.
    threshold : float or list of float, optional
        One cut or several that turn ``output`` into a decision, ``output > cut``.
    mechanisms : str or dict, optional
        ``"linear"`` or ``"flexible"`` for every column, or a dict by column. An entry is a kind
        (``"continuous"``, ``"positive"``, ``"zero-inflated"``, ``"share"``, ``"count"``,
        ``"binary"``, ``"ordered"`` or ``"categorical"``), a form, both (``"linear count"``), or a
        list of ordered levels. By default they are chosen from the data.
    counts : str, optional
        A column that says how many people each row stands for.
    latent : str or list of str, default=()
        Nodes that nobody measured. Each is standard normal, with no causes and two children or
        more, of which one is made to rise with it.
    method : {"auto", "nuts", "svi", "laplace"}, default="auto"
        How to draw the parameters, as for ``ce.fit``.
    seed : int, default=0
        The seed of the random numbers. The same seed gives the same answer.
    n_jobs : int, optional
        Worker processes that share the columns' fits, or -1 for every core, as for ``ce.fit``.
    time_limit : float, optional
        Seconds after which to stop sampling, as for ``ce.fit``.

    Returns
    -------
    Posterior
        The fitted model. Its ``notes`` list the mechanisms that were chosen.

    Raises
    ------
    CausalExemptError
        If the graph has a cycle, a node is neither a column nor latent, or a column does not suit
        its mechanism.

    Warns
    -----
    CausalExemptWarning
        For each reason to distrust the draws. They are in ``diagnostics.problems`` too.

    Notes
    -----
    Parameters are named like ``hired ~ grade``. Numbers are standardised, and levels are measured
    against the commonest. In those units a slope or a shift has the prior Normal(0, 2.5), and a
    curve or an interaction Normal(0, 1). The flexible form has natural cubic splines, an
    interaction of each two parents, and sinh-arcsinh noise. If a column and all its parents have
    levels, it is instead a table of up to 512 free probabilities, with a flat Dirichlet prior.

    A spike is a value that 15% of people share, or a lowest or highest one that 3% have, and three
    times as many as the next. It needs 10 people. The other values are truncated at such a floor or
    top code. A column of whole numbers is rounded in frames and for a predictor. An identifier, a
    constant, and a continuous column that its parents give exactly are refused.

    Examples
    --------
    >>> import causalexempt as ce
    >>> table = {"sex": list("FFMM"), "hired": [0, 1, 0, 1], "n": [700, 300, 400, 600]}
    >>> roles = {"protected": "sex", "output": "hired", "counts": "n"}
    >>> ce.fit_graph([("sex", "hired")], table, **roles).converged
    True
    """
    end = deadline_in(time_limit)
    seed = check_whole(seed, "seed")
    check_known([method], METHODS, kind="method", argument="method")
    planned = plan(graph, data, protected, output, threshold, mechanisms, counts, latent)
    model = build(planned.recipe, planned.observations.whole)
    record = fit_model(model, planned.observations, method, seed, end, n_jobs)
    notes = (*planned.notes, *record.notes)
    return Posterior(replace(record, notes=notes, recipe=planned.recipe.as_data()), model)
