"""The typed intermediate representation. It knows no target."""
