"""Generating code for the schemas in other languages, with each ecosystem's own generator."""

from maptools.bindings.generate import codegen
from maptools.bindings.languages import LANGUAGES

__all__ = ["LANGUAGES", "codegen"]
