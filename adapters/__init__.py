"""One thin module for each outside engine."""
