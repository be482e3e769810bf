"""Running computations. `executor` is the interface; it binds what `schedule` works out."""
