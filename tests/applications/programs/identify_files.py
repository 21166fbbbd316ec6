"""magika names the types of some files, one at a time and as a batch."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from magika import Magika

magika = Magika()
tables = (
    json.dumps([{"name": f"item {n}", "price": n * 1.5} for n in range(200)], indent=2),
    "name,price,count\n" + "".join(f"item {n},{n * 1.5},{n % 7}\n" for n in range(200)),
)
results = [magika.identify_bytes(text.encode()) for text in tables]
results += magika.identify_paths([Path(argparse.__file__), Path(sys.executable).resolve()])
np.savez(sys.argv[1], labels=[str(x.dl.label) for x in results], scores=[x.score for x in results])
