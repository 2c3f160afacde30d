"""Which prediction an action pairs with, and whether they match."""
