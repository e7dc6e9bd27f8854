"""The constants that shape the default solver's clusters of counts, each with its reason.

docs/quality.md names the data they were chosen on, and `python -m benchmarks.ablation` measures the
steps that they belong to. Batch sizes and guards against rounding stay beside their code.
"""

from typing import NamedTuple

MAX_CLUSTERS = 2048  # of a domain, since a model holds dense k x k tables

# Isolated subgraphs
SUBGRAPH_VOLUME_RATIO = 50  # their walks reach this much less than those of the best tenth of nodes
MAX_SUBGRAPH_CLUSTERS = 16  # without k, this many of them may become clusters

# Matrix weights. An agreement is the fraction of a matrix's structure that another one explains.
MIN_AGREEMENT_NODES = 100  # in a smaller domain, agreement cannot be distinguished from chance
PROBED_MATRICES = 5  # with one embedding, including its own; each costs a pass
CHANCE_MARGIN = 2.0  # the multiple of the chance level that is subtracted from an agreement
MIN_AGREEMENT = 0.02  # unrelated matrices stay below it
FULL_AGREEMENT = 0.1  # gives a matrix its full weight
CLEAR_AGREEMENT = 0.3  # lets two matrices overrule a third with unrelated clusters
# A strength is a matrix's largest singular value, divided by that of noise.
MIN_STRENGTH, CLEAR_STRENGTH = 1.02, 1.2
UNIT_ALPHA_STRENGTH, MAX_ALPHA = 1.42, 1.5  # alpha is 1 beside links of this strength

# Embedding
EMBEDDING_STEPS, EMBEDDING_TOLERANCE = 30, 0.005
OVERSAMPLING = 11  # vectors beyond the number of clusters, which speed up convergence
RANK_PER_VECTOR = 5  # a subspace that nearly spans a domain removes no noise
RELIABLE_DEGREE = 100  # a node with this many edges needs no more regularisation
SATURATION_DEGREE = 16  # beyond this many entries per node, more add little to a link's weight
NETWORK_WEIGHT = 0.7  # relative to the heaviest link, at alpha = 1
# Ratios of the last leading variance to the next, at which the iteration may stop early.
MIN_GAP, WIDE_GAP = 1.25, 3.0
MAX_NOISE_SPREAD = 1.1  # of the largest trailing variance over their median, in a flat spectrum

# Smoothing over a network
SMOOTHING_ODDS = 9.0  # a / (1 − a); more suits sparse networks, and less suits dense ones
SMOOTHING_STEPS = 8  # leave an error that no longer changes the clusters
SMOOTHING_WIDTH = 32  # the network selects among the directions, so there must be spare ones
MIN_SMOOTHING_WIDTH = 16  # a link to a few nodes gives fewer, and smoothing would only blur them
SMOOTHING_WHITENING = 0.5  # the exponent that lets weak directions compete with strong ones
FULL_SMOOTHING_EVIDENCE = 0.2  # agreement times homophily, as in citation networks

# Clustering of embedded rows
SAMPLE_SIZE, SAMPLE_SIZE_PER_CLUSTER = 20_000, 100
KMEANS_SAMPLE_SIZE, KMEANS_SAMPLE_SIZE_PER_CENTER = 5_000, 30
KMEANS_STEPS, KMEANS_TOLERANCE = 10, 0.002  # the latter is the fraction of points that move
ANCHOR_COUNT, ANCHORS_PER_CLUSTER = 512, 4
ROUGH_DIVISOR = 4  # of the sample and the anchors, for the start of sweeps; a tenth of the time
ANCHOR_STEPS = 2  # of k-means; anchors need to cover the points, and not to converge
ANCHOR_NEIGHBORS = 10  # 2% of the anchors; fewer give communities that vary with the seed
ANCHOR_DAMPING = 0.85  # PageRank's usual value
COMPONENT_POWER = 0.25  # of its variance, by which a principal component is multiplied
MODULARITY_RESOLUTION = 0.6  # the best compromise between sets of 3 and of 70 classes
MIN_COMMUNITY_SIZE = 8  # points of the sample; a smaller community consists of outliers
MIN_ANCHOR_EDGE = 1e-3  # of the mean degree; omitting lighter edges halves Leiden's time
LEIDEN_RESTARTS, LEIDEN_ITERATIONS = 8, 2
DISCRIMINANT_STEPS = 5
SHRINKAGE = 0.3  # of the pooled covariance, towards a multiple of the identity

# Block model. A gain ratio is the information that a split gains per nat of description length.
NOISE_GAIN_RATIO, UNSWEPT_GAIN_RATIO = 0.8, 0.4  # those of noise, after and before sweeps
START_GAIN_RATIO = 0.55  # the latter, plus what a fine partition gains over an unrefined start
MAX_RELATIVE_GAIN = 0.25  # if finer clusters add more information, k blocks misdescribe the data
MAX_SWEEPS, SWEEP_TOLERANCE = 100, 0.005
FROZEN_FRACTION = 0.3  # of a network's nodes in a sweep; else neighbours exchange labels for ever
FINE_SWEEPS = 3  # of an over-clustering, before it is merged

# Label propagation on a sample of one link
MIN_PROPAGATION_WORK = 2**26  # entries times width; a cheaper embedding is computed at once
MIN_THINNED_DEGREE = 64  # of a row of the sample
PROPAGATION_ROUNDS, PROPAGATION_TOLERANCE = 16, 0.05  # the latter is the fraction that moves
REPAIR_ROUNDS = 8  # of merges or bisections
BISECTION_STEPS = 10  # of the power method
# The squared coefficient of variation, among the members of a community, of their shares of weight
# in each community. Planted links with hubs stay below it, and real topics have about 0.4.
MAX_PROFILE_VARIANCE, DISPERSION_Z_SCORE = 0.2, 4.0
EXTENSION_TOLERANCE = 0.02  # a further sweep moves a fifth as many nodes, or fewer
OUTSIDER_FRACTION = 0.003  # of the nodes; the test for it also finds any larger one


# The number of clusters
class OverclusteringLevel(NamedTuple):
    """The size of one over-clustering."""

    embedding_width: int
    cluster_count: int
    capacity: int  # with at least this many true clusters, some may be missed


OVERCLUSTERING_LEVELS = (
    OverclusteringLevel(32, 32, 22),
    OverclusteringLevel(48, 80, 54),
    OverclusteringLevel(160, 256, 176),
)
FIRST_WIDTH = OVERCLUSTERING_LEVELS[0].embedding_width
SURVEY_EMBEDDING_STEPS = 6  # separate distinct clusters
FLAT_FRACTION = 0.6  # real topics decay below it within a level's capacity, and planted ones do not
STEP_FACTOR, STEP_EXPONENT = 2.0, 1.5  # a step is a gain ratio of factor · (any later)^exponent
# An eigengap is a correlation of this multiple of the next, and this fraction of the noise level.
MIN_EIGENGAP, MIN_NOISE_FRACTION = 1.4, 0.7
MIN_SPECTRUM_NODES = 200  # for the spectrum of noise to have a sharp edge
MIN_VARIANCE_FRACTION = 0.7  # of Σw² in a full matrix; the remainder comes from the means
# A table is explained by degree if degree strata have this fraction of its information, and its
# peak blocks have less than this fraction of its weight above the expectation.
MIN_STRATUM_INFORMATION, MAX_PEAK_EXCESS = 0.7, 0.25
