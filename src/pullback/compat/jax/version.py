"""The release of JAX that pullback follows. Libraries choose their code paths by it."""

__version_info__ = (0, 12, 2)
__version__ = ".".join(map(str, __version_info__))
