"""How sure a figure is: 95% intervals, paired tests and verdicts.

The unit of evidence is the image, since questions on one image are not independent. Every metric is a function of
counts that add up over samples, so it can be recomputed on any resample.
"""

from foveate.report.statistics.counts import Counts
from foveate.report.statistics.differences import Difference, paired_difference
from foveate.report.statistics.intervals import Estimate, estimate

__all__ = ["Counts", "Difference", "Estimate", "estimate", "paired_difference"]
