"""What follows a finding: subgroups, periods, remedies and pay reports."""
