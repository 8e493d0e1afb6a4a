"""Model training.

`api.train` validates its arguments and calls `runner.run_training`, which prepares the data, builds a `TrainingTask`
and runs a `Trainer` with hooks. `api`, `config`, `progress` and `data` can be imported without torch.
"""
