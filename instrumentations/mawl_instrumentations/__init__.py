"""One adapter per framework. Each translates that framework's calls for the gate."""
