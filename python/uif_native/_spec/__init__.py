"""What a layer and a step are, in terms that the array interface, the graph and every back end share."""
