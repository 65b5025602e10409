"""Installs the handler in each Python process under `oomdoctor run`, which puts this folder on PYTHONPATH.

Any Python may load this file, however old, and oomdoctor need not be installed in it.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))
_OLDEST_PYTHON = (3, 10)


def _install():  # type: () -> None
    from importlib.util import module_from_spec, spec_from_file_location

    if "oomdoctor" not in sys.modules:
        # By its path, since the folder around it may hold another environment's packages.
        spec = spec_from_file_location("oomdoctor", os.path.join(_PACKAGE, "__init__.py"))
        assert spec and spec.loader
        sys.modules["oomdoctor"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["oomdoctor"])
    sys.modules["oomdoctor"].install()


def _load_the_hidden_sitecustomize():  # type: () -> None
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if str(error).replace("'", "") != "No module named " + __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    try:
        _load_the_hidden_sitecustomize()
    finally:
        try:
            if sys.version_info >= _OLDEST_PYTHON:
                _install()
        except Exception as error:
            sys.stderr.write("oomdoctor: warning: could not install the handler (" + repr(error) + ")\n")
