"""`constrain serve`: OpenAI's HTTP API over the batching engine.

A request passes the `gate`, is taken apart by `reading`, has its constraint built by the `builder`,
is run by `generation`, and is shaped by `chat` or `completions`. This module imports none of them,
because the builder's worker processes must start without FastAPI or torch.
"""
