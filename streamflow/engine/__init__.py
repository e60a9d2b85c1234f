"""The batch cycle. It sees connectors, stores and executors only through their contracts."""
