"""The layers. ``nn.modules`` offers them under the paths that PyTorch's pickles and programs name."""
