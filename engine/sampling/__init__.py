"""From logits to tokens, in float32, on the logits' device and without waiting for it."""
