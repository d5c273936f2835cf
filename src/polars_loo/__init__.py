"""Which Bayesian model predicts best, and how far to trust that answer."""

import lazy_loader

from . import expr as expr  # Registers the `.loo` namespace.

# The public names are listed in __init__.pyi, and each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
