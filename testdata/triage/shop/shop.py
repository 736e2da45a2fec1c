"""Dies in the function that its argument names."""
import ctypes
import os
import sys


def rows():
    ctypes.string_at(0)  # @rows


def columns():
    ctypes.string_at(8)  # @columns


def give_up():
    os.abort()  # @give_up


globals()[sys.argv[1]]()  # @module
