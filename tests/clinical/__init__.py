"""A package, so that its tests can import the helpers beside them."""
