"""How far five critical features of pure noise move Uni on Adult.

Run from the repository's root: python -m benchmarks.table_noise [FOLDER]
"""

import sys

import numpy as np
import pandas as pd

import causalexempt as ce


def main(folder):
    adult, roles = ce.datasets.load_adult(folder), {"protected": "sex", "output": "income"}
    roles["favourable"] = ">50K"
    plain = ce.audit_data(adult, critical="education-num", **roles).visible_non_exempt
    for seed in range(3):
        noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(len(adult), 5)))
        noise = noise.add_prefix("noise")
        found = ce.audit_data(adult.join(noise), critical=["education-num", *noise], **roles)
        print(f"{plain:.6f} bits moves by {found.visible_non_exempt / plain - 1:+.1%}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
