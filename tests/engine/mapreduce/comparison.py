"""Compares a MapReduce's results more strictly than `==` does."""


def spelled(result):
    """Tells 1 from 1.0 and True, and takes NaNs as equal."""

    def spell(it):
        if type(it) in (list, tuple):
            return repr((type(it), list(map(spell, it))))
        return repr((type(it), sorted(map(repr, it)) if isinstance(it, set | frozenset) else it))

    return sorted(map(spell, result.items()))
