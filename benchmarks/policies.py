"""How the cost of comparing policies grows with their number, and with the number of rounds.

Run from the repository's root: python -m benchmarks.policies
"""

import time

from causalexempt.models import lending_rounds

import causalexempt as ce


def seconds(rounds, count):
    """For the gaps of so many rules. Making the SCM is not counted, and each ``do`` is."""
    scm = lending_rounds.make(rounds)
    policies = {
        f"B's cut less {less}": lending_rounds.with_cut(
            lambda group, less=less: lending_rounds.CUT - less * (group == "B"), rounds
        )
        for less in range(10, 10 * count + 1, 10)
    }
    start = time.process_time()
    ce.compare_policies(scm, policies, critical=f"score{rounds - 1}")
    return time.process_time() - start


def main():
    # The first call also imports what it needs.
    seconds(1, 1)
    one = seconds(5, 1)
    print(f"One policy, five rounds: {one:.1f} s")
    for label, case, target in [("Five policies", (5, 5), 3), ("50 rounds", (50, 1), 12)]:
        taken = seconds(*case)
        print(f"{label}: {taken:.1f} s, {taken / one:.2f} times that (target {target})")


if __name__ == "__main__":
    main()
