"""Runs the `gemmsmith` program that the package carries."""

import os
import signal
import sys
from pathlib import Path

from gemmsmith import _core
from gemmsmith._cublaslt import prefer_own_cublaslt


def main() -> None:
    program = str(Path(_core.__file__).parent / "bin" / "gemmsmith")
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    prefer_own_cublaslt()
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
