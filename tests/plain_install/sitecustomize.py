"""With this folder on PYTHONPATH, a process and its children lack PyTorch, as a plain install does."""

from importlib.machinery import PathFinder

find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find_spec(name, *rest)
