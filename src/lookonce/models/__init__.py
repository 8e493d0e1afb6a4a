"""Model families, the `Predictor` contract that they implement, and the `Model` facade that users call."""
