"""The providers' wire protocols, a file to each. Nothing above this layer spells a wire."""
