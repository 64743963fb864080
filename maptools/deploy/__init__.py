"""The deploy stage: everything that a runtime programs, by physical tile."""

from maptools.deploy.deployment import deploy

__all__ = ["deploy"]
