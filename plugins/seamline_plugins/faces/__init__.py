"""The faces: the user interfaces of a run. A profile has one face."""
