import numpy as np

import dmca
from dmca.datasets import planted
from dmca.metrics import nmi


def test_nodes_copy_the_label_and_confidence_of_their_representative():
    data, representatives = planted().build(), np.arange(600) // 3 * 3
    unconstrained = dmca.MCA(4).fit(data)
    model = dmca.MCA(4, representatives={"row": representatives}).fit(data)
    assert nmi(unconstrained.labels_["row"][representatives], model.labels_["row"]) > 0.999
    expected = unconstrained.confidence_["row"][representatives]
    np.testing.assert_array_equal(model.confidence_["row"], expected)
