"""From what is known of a person to their noise, and so to their counterfactuals."""
