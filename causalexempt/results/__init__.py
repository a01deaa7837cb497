"""The frozen objects that every computation returns."""
