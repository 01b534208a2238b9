"""Porting a project's Python 2.

fissix does the syntax and the renamed built-ins and modules (`fixers.py`). The rules that need to
know what a name holds work on the standard library's tree, and edit the text (`module.py`).
"""
