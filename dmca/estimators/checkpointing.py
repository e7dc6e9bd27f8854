"""The record types of an estimator's checkpoint; see docs/reference/store-format.md."""

from dmca.analysis.details.mixture import Discriminant, Mixture
from dmca.analysis.details.probabilities import PassingState
from dmca.analysis.details.sample_estimates import SampleEstimates
from dmca.analysis.holdout import HoldoutMask
from dmca.analysis.repeats import Repeats
from dmca.clustering.agreement import AgreementStats
from dmca.clustering.assignment import LinearRule
from dmca.clustering.block_model import Partition
from dmca.clustering.block_sums import BlockSums
from dmca.clustering.communities.extension import ExtendedCommunities
from dmca.clustering.embedding import EmbeddingState
from dmca.clustering.missing import FillMissing, LowRankMatrix, SubtractFit, ZeroMissing
from dmca.clustering.preprocessing import LogTransform, ScaleTransform
from dmca.clustering.principal_components import SubspaceState
from dmca.clustering.residual_sums import ClusterSums
from dmca.clustering.residuals import ColumnModel, RowModel
from dmca.clustering.signs import PositivePart
from dmca.clustering.types import Classifier, ClusterDetails, LinearTerm, Solution
from dmca.driver.context import ConvergenceResult
from dmca.driver.records import RecordTypes
from dmca.solvers.assign.isolated_subgraphs import RandomWalkState
from dmca.solvers.assign.n_clusters import ClusterCountSelection
from dmca.solvers.assign.real_valued.domains import DomainResult
from dmca.solvers.assign.real_valued.solver import Clustering
from dmca.solvers.assign.search import EmbeddingInit, SearchResult
from dmca.solvers.fnmtf.graph_factor import Subspace
from dmca.solvers.fnmtf.initialization import CoclusterInitialization
from dmca.solvers.fnmtf.neighbors import NearestNeighbors
from dmca.solvers.fnmtf.solver import FactorizationResult
from dmca.solvers.fnmtf.updates import AxisState
from dmca.solvers.multiplicative.updates import MultiplicativeState

# Every dataclass and named tuple that a stage returns or a loop carries, by its type tag. Classes
# and their fields can be renamed and moved. Changing a tag, or the number or order of the fields,
# needs a new SOLVER_VERSION.
RECORD_TYPES: RecordTypes = {
    "solution": Solution,
    "cluster_details": ClusterDetails,
    "message_passing_state": PassingState,
    "sample_estimates": SampleEstimates,
    "mixture": Mixture,
    "discriminant": Discriminant,
    "classifier": Classifier,
    "classifier_term": LinearTerm,
    "convergence": ConvergenceResult,
    "log_transform": LogTransform,
    "scale_transform": ScaleTransform,
    "positive_part": PositivePart,
    "low_rank_matrix": LowRankMatrix,
    "fill_missing": FillMissing,
    "zero_missing": ZeroMissing,
    "subtract_fit": SubtractFit,
    "residual_rows": RowModel,
    "residual_columns": ColumnModel,
    "residual_cluster_sums": ClusterSums,
    "principal_subspace": SubspaceState,
    "mixture_domain": DomainResult,
    "mixture_clustering": Clustering,
    "holdout_mask": HoldoutMask,
    "repeated_nodes": Repeats,
    "partition": Partition,
    "extended_communities": ExtendedCommunities,
    "linear_rule": LinearRule,
    "embedding_state": EmbeddingState,
    "random_walk": RandomWalkState,
    "embedding_start": EmbeddingInit,
    "search_result": SearchResult,
    "matrix_agreement": AgreementStats,
    "cluster_count_selection": ClusterCountSelection,
    "stratified_block_sums": BlockSums,
    "multiplicative_state": MultiplicativeState,
    "fnmtf_initialization": CoclusterInitialization,
    "fnmtf_axis_state": AxisState,
    "fnmtf_result": FactorizationResult,
    "nearest_neighbors": NearestNeighbors,
    "subspace": Subspace,
}
