"""Other programs: `install` finds one or puts it in the user's `cache`, and `child` runs it."""
