"""One `TrainingTask` per type of model. A new task is a subclass and an entry in `factory`."""
