"""`cervai review`: a local page on which a cytologist checks a model's results."""
