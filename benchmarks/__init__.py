"""Speed beside stated baselines, and the scripts behind the figures in the docs."""
