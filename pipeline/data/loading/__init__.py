"""From a data set to training batches: the sample order, decoding and augmentation."""
