#!python
"""The command `gimbal` of a wheel with bundled libraries, which the program must stay beside."""

import importlib.util
import os
import signal
import sys

package = importlib.util.find_spec("gimbal")
if not package or not package.origin:
    sys.exit("error: the package `gimbal` is not on Python's path")
# Python ignores these, and the program would inherit that.
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(package.origin), "bin", "gimbal"), sys.argv)
