"""Builds runback-tracer from the same source files as runback, which lie outside this folder."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.sdist import sdist

FOLDERS = ("wire", "runs", "tracer")
IS_UNPACKED_SDIST = Path("PKG-INFO").exists()
SOURCE = Path(".") if IS_UNPACKED_SDIST else Path("../..")


class SdistWithSource(sdist):
    """Gives the archive its own copy of the folders. setuptools would write them outside it."""

    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, [file for file in files if not file.startswith("..")])
        for folder in FOLDERS:
            target = Path(base_dir, folder)
            if not target.exists():
                shutil.copytree(SOURCE / folder, target, ignore=shutil.ignore_patterns("__pycache__"))


setup(
    package_dir={f"runback.{folder}": (SOURCE / folder).as_posix() for folder in FOLDERS},
    cmdclass={"sdist": SdistWithSource},
)
