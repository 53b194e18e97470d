"""Network architectures. All but `specs` import torch."""
