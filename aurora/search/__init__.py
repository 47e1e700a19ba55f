"""The search for optimiser settings, apart from the library that runs it."""
