"""What each API and provider does. Plain data goes in, and no SDK is imported.

| Question | Module |
|---|---|
| What does a request ask? | `conversation`, `apis` |
| What will its route accept? | `parameters`, with `known_routes` and `rejections` |
| What did the reply cost, and how did it end? | `apis`, with `usage` and `transcript` |
| Whose failure is an error? | `failures`, with `errors` and `exceptions` |
"""
