"""The results of the calls in ``causalexempt.interventions``."""
