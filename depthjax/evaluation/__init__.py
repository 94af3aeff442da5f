"""One evaluator, for runs in progress, stored models and saved predictions."""
