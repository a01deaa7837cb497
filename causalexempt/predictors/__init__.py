"""A trained model as a function of typed columns. Only here are each library's conventions."""
