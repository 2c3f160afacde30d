"""The only package that imports aiokafka. That is pinned, since this uses its protocol layer and private names."""
