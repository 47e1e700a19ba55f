"""Pixels and image files: finding them, pairing them, reading and writing them."""
