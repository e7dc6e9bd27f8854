from .diagnostics import convergence as convergence
from .diagnostics import evidence as evidence
from .eqtl import eqtl_hotspots as eqtl_hotspots
from .eqtl import eqtl_map as eqtl_map
from .eqtl import eqtl_null as eqtl_null
from .graph import associations as associations
from .matrices import alignment as alignment
from .matrices import link as link
