"""A package's exports, each imported on first use."""

from collections.abc import Callable


def _load(module: str) -> object:
    # Not importlib, which goes round a sandbox's importer and would load a second copy inside it.
    return __import__(module, fromlist=["__name__"])


def on_first_use(
    package: dict[str, object], homes: dict[str, list[str]], modules: tuple[str, ...] = ()
) -> Callable[[str], object]:
    """A package's `__getattr__`, given its globals and the module that each name is in."""

    def find(name: str) -> object:
        if name in modules:
            return _load(f"{package['__name__']}.{name}")
        for home, names in homes.items():
            if name in names:
                package[name] = value = getattr(_load(home), name)
                return value
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    return find
