"""Sources of images, the prepared store, sample order, loaders and augmentation."""
