"""Runs shapes in a process of their own, because libraries read their thread counts when they load."""

from __future__ import annotations

import importlib
import json
import os
import sys
import traceback
from dataclasses import asdict

from .catalog import GROUPS
from .job import Result, Settings


def measure(group: str, shape: str, settings: Settings) -> Result:
    module, function = GROUPS[group].function.split(".")
    try:
        suite = importlib.import_module(f".suites.{module}", __package__)
        result: Result = getattr(suite, function)(shape, settings)
    except Exception as error:  # One failure must not cost the rest of a long run.
        traceback.print_exc(limit=-3)
        result = Result(error=f"{type(error).__name__}: {error}")
    result.group, result.shape, result.threads = group, shape, settings.threads
    return result


def main() -> None:
    job = json.loads(sys.argv[1])
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)  # What a peer prints must not mix with the results.
        for group, shape in job["cases"]:
            result = measure(group, shape, Settings(**job["settings"]))
            print(json.dumps(asdict(result)), file=results, flush=True)


if __name__ == "__main__":
    main()
