"""How many concepts a metric's exhibits show, and how many samples of each."""

from conceptgauge.protocol.strongest_samples import SAMPLES_SHOWN as SAMPLES_SHOWN

CONCEPTS_SHOWN = 12
