"""Testing with concept activation vectors (Kim et al. 2018)."""

from conceptgauge.metrics.influence.tcav.metric import TCAV as TCAV
