"""Networks that detect moments in a window of features, and their post-processing.

`config`, `presets`, `settings` and `postprocessing` do not import torch.
"""
