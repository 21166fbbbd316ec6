"""The passes of lowering, in order. This package's files add their rules to them."""

from ..rewriting import Pass

PREPARE = Pass()  # Finds what only a step can express, and keeps quantized data in 8 bits.
MAKE_LAYERS = Pass()  # Products with stored weights become layers.
FUSE = Pass()  # Steps take in their neighbours.
FOLD = Pass()  # Quantized constants that nothing took as integers become floats.
PASSES = (PREPARE, MAKE_LAYERS, FUSE, FOLD)

CHAIN = Pass()  # Last, and only for a back end that runs layers in strips.
