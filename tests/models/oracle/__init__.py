"""The scripts that make ../expected from independent implementations. Tests do not need them."""
