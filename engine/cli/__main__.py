"""`python -m constrain.engine.cli`, for where the `constrain` script is not on the path."""

from . import main

raise SystemExit(main())
