"""Keeps what Python compiles from zip files.

Ansible sends each module in a zip with the source of its libraries, and under emulation compiling those
anew is most of a task's time.
"""

import marshal
import os
import zipimport
from importlib.util import source_hash

compile_source = zipimport._compile_source


def compile_once(name, source):
    path = os.path.join(os.path.dirname(__file__), source_hash(source).hex())
    if not os.path.exists(path):
        draft = f"{path}.{os.getpid()}"
        with open(draft, "wb") as file:
            marshal.dump(compile_source(name, source), file)
        os.rename(draft, path)
    with open(path, "rb") as file:
        return marshal.loads(file.read())


zipimport._compile_source = compile_once
