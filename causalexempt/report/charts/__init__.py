"""Charts. Matplotlib is loaded only to draw one, and users' text is never read as mathematics."""
