"""Present-day augmentation, with torchvision's formulas and distributions."""
