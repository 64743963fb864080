"""A runtime written from the schema's comments, in which mistakes can be planted one at a time.

It shares only the generated messages with Maptools.
"""
