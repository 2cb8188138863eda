"""Tools that analyse or write a policy and enforce nothing: lint, reach, inventory, learn and OTTL."""
