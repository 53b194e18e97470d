"""One module for each kind of source that a model can be added from. `registry` lists them."""
