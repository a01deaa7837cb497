"""The density of a table as a function of the parameters, with people's latents integrated out."""
