"""What each API and provider does. Plain data goes in, and no SDK is imported."""
