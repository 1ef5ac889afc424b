"""Reproductions of the experiments of Cathey et al. and of Ruocco and Frieder.

The constants are defined here so that the command line can read them without importing NumPy.
"""

DEFAULT_SEED_COUNT = 5
DEFAULT_SAMPLE_SIZE = 20_000
REPORT_FILE_NAME = "report.html"
