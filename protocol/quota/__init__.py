"""Every limit's rules, as pure functions. The quota actor, the commit and what-if share them."""
