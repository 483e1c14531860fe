"""Reads a timeline's drawing."""

import re


def rows(text):
    return re.findall(r"^w[\d-]+ +(\S.*?) +\d+%\r?$", text, re.MULTILINE)
