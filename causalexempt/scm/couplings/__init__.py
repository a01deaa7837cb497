"""Each distribution as a function of standard normal noise, and back."""
