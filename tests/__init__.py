"""A regular package, so that it precedes a `tests` that another distribution installs."""
