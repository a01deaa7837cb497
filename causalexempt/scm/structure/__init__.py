"""The structural model: one mechanism for each site, run forwards and backwards."""
