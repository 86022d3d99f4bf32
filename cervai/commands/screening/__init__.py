"""The steps of `cervai screen`: plan, screen each image, grade each slide, write the worklist."""
