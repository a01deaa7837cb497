"""Files and dataframes in, typed columns out."""
