"""A team's typed, sequentially numbered events, and the projections that all front ends derive from them."""
