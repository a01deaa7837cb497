"""From data to a posterior over a model's parameters and its people's latents."""
