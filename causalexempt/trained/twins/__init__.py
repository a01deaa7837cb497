"""Each person's own twin, who keeps their ranks: who is raised or lowered, and the bits."""
