"""Audit boosted trees that never see sex, on a simulated table of loan applicants.

Run it with ``python examples/trained_model.py``, or copy it for a model of your own.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import causalexempt as ce

rng = np.random.default_rng(0)
male = rng.random(4000) < 0.55
people = pd.DataFrame(
    {
        "sex": np.where(male, "M", "F"),
        "income": rng.lognormal(10.4 + 0.2 * male, 0.5).round(-2),
        "years at address": rng.gamma(2, 3, len(male)).round(),
        "magazine": np.where(rng.random(len(male)) < np.where(male, 0.7, 0.2), "sport", "home"),
    }
).astype({"magazine": "category"})

# Past decisions favoured men, and the trees learn that from the magazine.
merit = 2 * np.log(people["income"] / 35_000) + 0.05 * people["years at address"]
approved = merit + 1.5 * male + rng.logistic(size=len(male)) > 1
trees = HistGradientBoostingClassifier(max_iter=30, random_state=0)
trees.fit(people.drop(columns="sex"), approved)

result = ce.audit_model(trees, people, protected="sex", critical="income", favourable=True)
print(result)
result.to_html("audit.html", reasons={"income": "It shows what the applicant can repay."})
print("\nThe same report, with its figures, is in audit.html.")
