"""Stops the build when the checkout has no symlinks, which would silently give an empty wheel."""

from pathlib import Path

from setuptools import setup

if not Path("src/gpuledger/app/__init__.py").is_file():
    raise SystemExit("src/gpuledger/app is not a link to app/. Clone with `git clone -c core.symlinks=true`.")

setup()
