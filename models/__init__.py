"""Example models to copy. Each file defines ``scm``, and ``critical`` for its usual exemptions.

The numbered examples are those of Dutta et al., "Fairness Under Feature Exemptions".
"""
