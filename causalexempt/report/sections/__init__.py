"""The sections that the reports of several results share."""
