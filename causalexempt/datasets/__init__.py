"""The public tables of the case studies, from a folder or downloaded once."""

from causalexempt.datasets.loaders import load_adult, load_german, load_law_school

__all__ = ["load_adult", "load_german", "load_law_school"]
