"""How good a picture or a model is: metrics, the examples to score, and their summaries."""
