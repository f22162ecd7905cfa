"""From a source's arrays and image files to the pixels that a store holds."""
