"""The torch.compile backend. PyTorch imports it through an entry point, and nothing else does."""
