"""Other programs' logs, one module a shape. These alone know those programs' field names."""
