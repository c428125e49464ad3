"""Jobs whose task is a whole model."""
