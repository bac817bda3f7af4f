"""The tests in `outside/` need an engine that CI lacks; `outside/run.sh` installs it and asks."""

import os

collect_ignore = [] if "OUTSIDE_ENGINE" in os.environ else ["outside"]
