"""Audit boosted trees that never see sex, on a simulated table of loan applicants.

Run it with ``causalexempt audit examples/trained_model.py``, or copy it for a model of your own.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import causalexempt as ce

rng, people = np.random.default_rng(0), 4000
male = rng.random(people) < 0.5
income = rng.binomial(4, np.where(male, 0.55, 0.45))
sport = rng.random(people) < np.where(male, 0.7, 0.2)
table = pd.DataFrame(
    {
        "sex": np.where(male, "M", "F"),
        "income band": income,
        "magazine": pd.Categorical(np.where(sport, "sport", "home")),
    }
)
# Past decisions favoured men, and the trees learn that from the magazine.
approved = income + 1.5 * male + rng.logistic(size=people) > 3

features = ["income band", "magazine"]
trees = HistGradientBoostingClassifier(max_iter=30, random_state=0).fit(table[features], approved)

posterior = ce.fit_graph([("sex", name) for name in features], table, protected="sex")
scm = posterior.with_predictor(trees, features=features, threshold=0.5, positive=True)
critical = ["income band"]
