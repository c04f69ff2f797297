"""Rebuilds the calls of a stored thread from the stamps on its replies."""
