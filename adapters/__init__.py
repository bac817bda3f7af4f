"""One thin module for each outside engine. None imports its engine before it is used."""
