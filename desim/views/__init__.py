"""Tables, plots and reports. They see only a run folder.

Imports run one way: folder, tables, plots, report. Run and Comparison are fronts that nothing below them imports.
"""
