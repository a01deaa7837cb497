"""From a DAG and a table to a Pyro program."""
