"""Bytes to clean documents.

To read text, start at read.py, which goes through the files (files.py) and their formats (formats/).
To clean it, start at clean.py. Its workers (batch.py) run the repairs in the order of repair.py, then
repeated_lines.py and filters.py. The main process drops copies (duplicates.py) and counts (report.py).
"""
