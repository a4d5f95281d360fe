"""Messages, records, the config schema, error codes and credit arithmetic. No I/O."""
