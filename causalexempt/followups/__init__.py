"""After a finding: where a gap lives, why it moved, what it costs to close, and a pay report."""
