"""Tools for wheels. They use nothing else of the package, and no NumPy, so they work on any CPU."""
