"""Berkeley admissions, 1973: gender drives the department, and both drive admission.

For the table of Bickel, Hammel and O'Connell (1975), with the columns Gender, Dept and Admit. Each
of its rows is a count, in the column Freq. Every probability is free, so the model only assumes
the direction of the arrows and the couplings.
"""

import pyro
import pyro.distributions as dist
import torch

import causalexempt as ce

DEPARTMENTS = ["A", "B", "C", "D", "E", "F"]


def admissions() -> None:
    flat = torch.ones(2, len(DEPARTMENTS))
    male_share = pyro.sample("male_share", dist.Beta(1.0, 1.0))
    choices = pyro.sample("choices", dist.Dirichlet(flat).to_event(1))
    rates = pyro.sample("rates", dist.Beta(flat, flat).to_event(2))
    with pyro.plate("applicants", 1):
        gender = pyro.sample("Gender", dist.Bernoulli(male_share)).long()
        department = pyro.sample("Dept", dist.Categorical(choices[gender]))
        pyro.sample("Admit", dist.Bernoulli(rates[gender, department]))


scm = ce.SCM(
    admissions,
    protected="Gender",
    output="Admit",
    plate="applicants",
    levels={"Gender": ["Female", "Male"], "Dept": DEPARTMENTS, "Admit": ["Rejected", "Admitted"]},
    # Departments have no order, and under the monotone coupling the answer would depend on one.
    coupling="gumbel",
)
critical = ["Dept"]
counts = "Freq"
