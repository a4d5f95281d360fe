"""What the other layers share: values, messages, the config and the pure rules. No I/O."""
