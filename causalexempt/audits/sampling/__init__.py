"""The sampled audit, for models whose worlds cannot be enumerated.

``definitions`` has the paper's measures. ``pilot`` plans how to estimate each split, ``targets``
and ``critical`` draw the tables that it needs, and ``estimators`` turns those into one replicate's
estimate. ``refinement`` gives an estimate its interval, ``search`` finds the least split, and
``control_variates`` carries the result over the draws of a posterior. ``audit`` runs them in turn.
"""
