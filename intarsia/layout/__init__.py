"""Memory orders of tensors."""
