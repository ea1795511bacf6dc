"""Records a provider's SDK client from inside the program."""
