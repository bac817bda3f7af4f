import math
import threading

from tests.engine.conftest import transformers_only
from tests.engine.server.clients import COMPLETIONS, wait_until
from tests.engine.server.conftest import OPTIONS, running
from tests.engine.tiny import tiny_model


@transformers_only
def test_health_follows_the_engine(make_engine, provokes_failed_passes):
    model, broken = tiny_model(), threading.Event()
    model.get_input_embeddings().register_forward_hook(
        lambda _, __, states: states * math.nan if broken.is_set() else states
    )
    engine = make_engine(model)
    fields = {"prompt": "a", "max_tokens": 1}

    with running(engine, OPTIONS) as server:
        assert server.ask("/health")[0] == 200
        assert server.metric("failed_passes_total") == 0

        broken.set()
        server.refusal(COMPLETIONS, fields, 422)
        assert "fails even on one token" in server.refusal("/health", None, 503).message
        assert server.metric("failed_passes_total") == 2  # the pass, and its retry alone
        broken.clear()
        wait_until(lambda: server.ask("/health")[0] == 200)
        assert server.ask(COMPLETIONS, fields)[0] == 200

        engine.close()
        assert server.refusal("/health", None, 503).code == "engine_unhealthy"
