"""Front ends: plain Python that ends in one grammar form (`expressions` and `rules`)."""
