"""Who may change what the whole process has."""

from treadle_host.imports import is_importing

from ..scope import current_scope


def owns_process() -> bool:
    """A module does while it is imported, since all the engine's jobs will share that."""
    scope = current_scope()
    return scope is None or scope._owns_process or is_importing()
