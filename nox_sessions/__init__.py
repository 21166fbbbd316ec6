"""The nox sessions. noxfile.py imports every module here whose name does not start with an underscore."""
