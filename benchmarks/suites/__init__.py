"""One module for each kind of work. Its functions turn a shape into a race or a measurement."""
