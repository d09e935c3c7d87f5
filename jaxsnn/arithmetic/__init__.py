"""What a sum, a product and a comparison mean: float, fixed point and their relatives."""
