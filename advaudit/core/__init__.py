"""What every part shares: the classifier, decision rules, datasets, verdicts and linear maps."""
