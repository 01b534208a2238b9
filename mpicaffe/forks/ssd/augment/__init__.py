"""SSD's augmentation. Each step draws only `random()`, which every Python keeps the same."""
