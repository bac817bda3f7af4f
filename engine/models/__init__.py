"""Running transformers' own model classes on packed batches over the paged KV cache."""
