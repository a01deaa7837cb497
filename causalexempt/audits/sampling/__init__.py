"""The sampled audit, for models whose worlds cannot be enumerated (Dutta et al.).

Z is the group, U the latents, Y the decision and X_c the critical features. A split divides U into
U_a and U_b, and T = (Z, U_a) is its target.

``people`` simulates people, and ``pilot`` plans how to estimate each split. ``blocks`` draws the
tables that a plan needs, and ``estimators`` turns those into one replicate's estimate.
``refinement`` gives an estimate its interval. ``grid`` rules splits out, by the bound in ``dual``.
``search`` finds the least split, and ``control_variates`` carries the result over the draws of a
posterior. ``audit`` runs them in turn.
"""
