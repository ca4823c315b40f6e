"""The intermediate representation (IR) of recorded programs, with the passes that are the same for every backend."""
