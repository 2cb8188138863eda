"""Making a lab's runs in worker processes, and caching them."""
