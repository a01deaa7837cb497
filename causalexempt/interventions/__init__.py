"""What a change would do: policies for everyone, and recourse for one person."""
