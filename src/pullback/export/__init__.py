"""Stores a jitted function as bytes, which another process can call without its source."""

from pullback.core.shape_specs import SymbolicScope
from pullback.export.container import FIRST_VERSION as minimum_supported_calling_convention_version
from pullback.export.container import VERSION as maximum_supported_calling_convention_version
from pullback.export.exported import DisabledSafetyCheck, Exported, deserialize
from pullback.export.exporting import default_export_platform, export
from pullback.export.shapes import is_symbolic_dim, symbolic_args_specs, symbolic_dim_bounds, symbolic_shape
from pullback.export.trees import register_namedtuple_serialization, register_pytree_node_serialization
