"""Changes models: simplifying, precision, cutting and translating."""
