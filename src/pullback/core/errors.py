"""The exception classes. Libraries catch them by JAX's names and bases."""


class JAXTypeError(TypeError):
    """A value of the wrong kind reached a transformation."""


class JAXIndexError(IndexError):
    """An index that a transformation cannot handle."""


class ConcretizationTypeError(JAXTypeError):
    """A traced value was used where its contents must be known."""


class TracerBoolConversionError(ConcretizationTypeError):
    """Python asked whether a traced value is true."""


class TracerIntegerConversionError(JAXTypeError):
    """Python used a traced value as an integer, such as a list index."""


class TracerArrayConversionError(JAXTypeError):
    """NumPy was given a traced value."""


class NonConcreteBooleanIndexError(JAXIndexError):
    """A traced mask was used as an index, so that the result has no fixed shape."""


class UnexpectedTracerError(JAXTypeError):
    """A traced value outlived the transformation that made it."""


class JaxprTypeError(TypeError):
    """A jaxpr is ill-formed."""


class JaxRuntimeError(RuntimeError):
    """Compiled code failed while it ran."""


class InconclusiveDimensionOperation(Exception):  # noqa: N818 (JAX's name)
    """The answer depends on the value of a symbolic dimension."""


class TypePromotionError(ValueError):
    """Two dtypes have no common type under the current promotion mode."""
