"""The config file and the policy: their keys, their checks and the edits made to them."""
