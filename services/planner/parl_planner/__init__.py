"""The planner: prompts the model and publishes its tokens as they stream."""
