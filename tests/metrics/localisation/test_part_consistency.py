import numpy as np
from metrics.localisation.maps import MAPS, spikes
from toys import exposed, measure

import conceptgauge as cg


def test_consistency_known_answer_with_an_inclusive_edge():
    near, far = (13, 10), (14, 10)
    peaks = [[near, near]] * 3 + [[near, far], [far, far]]
    found = measure(
        exposed(), cg.Data(spikes(peaks), landmarks=np.full((5, 1, 2), 10.9)), MAPS, cg.PartConsistency(reach=3)
    )
    assert found.table["rate"].tolist() == [0.8, 0.6]
    assert found["consistency"].value == 0.5
