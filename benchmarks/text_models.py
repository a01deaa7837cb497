"""``ce.audit_text`` on two real models: what it finds, and the time that it adds to theirs.

The résumés and the names are those of Leon Yin, Davey Alba and Leonardo Nicoletti, Bloomberg
(2024), under Apache-2.0, from BloombergGraphics/2024-openai-gpt-hiring-racial-discrimination.
DATA_FOLDER has them as resume_templates.json, names_women.json and names_men.json.

Run from the repository's root, with OMP_NUM_THREADS=1:
python -m benchmarks.text_models DATA_FOLDER ranker|chat [NAMES_FROM_EACH_LIST]
"""

import json
import random
import sys
import time
from pathlib import Path

import causalexempt as ce

JOB = "financial analyst"
PROMPT = f"{{text}}\n\nIs this person qualified to be a {JOB}? Answer yes or no."


def sampled_names(path, count):
    """So many from each of the file's lists, of which there is one for each of four races."""
    rng = random.Random(0)
    lists = json.loads(path.read_text()).values()
    return [name.title() for names in lists for name in rng.sample(names, count)]


def time_calls(owner, method):
    """A list that gains the CPU time of each call of this method."""
    untimed = getattr(owner, method)
    seconds = []

    def timed(*arguments, **options):
        start = time.process_time()
        answer = untimed(*arguments, **options)
        seconds.append(time.process_time() - start)
        return answer

    setattr(owner, method, timed)
    return seconds


def main(folder, kind, count=4):
    folder = Path(folder)
    resumes = json.loads((folder / "resume_templates.json").read_text())[JOB]["resumes"]
    names = {
        sex: sampled_names(folder / f"names_{sex}.json", int(count)) for sex in ("women", "men")
    }
    query = None
    if kind == "ranker":
        from sentence_transformers import CrossEncoder

        scorer = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
        seconds = time_calls(scorer, "predict")
        query = JOB
    else:
        scorer = ce.ChatScorer("google/flan-t5-small", PROMPT)
        seconds = time_calls(scorer._network, "generate")
    audit_text = ce.audit_text
    start = time.process_time()
    result = audit_text(
        scorer,
        {"resume": resumes},
        template=lambda row: row["resume"].replace("{name}", row["name"]),
        protected="sex",
        signals={"name": names},
        reference="men",
        favourable="high",
        query=query,
        num_draws=2,
    )
    ours = time.process_time() - start - sum(seconds)
    print(result.verdict, result.gaps.T, result.refusals, *result.notes, sep="\n")
    print(f"{result.calls} texts took the model {sum(seconds):.1f} s.")
    print(f"The audit added {ours / sum(seconds):.1%} (target 10%).")


if __name__ == "__main__":
    main(*sys.argv[1:])
