# The first start copies this policy into the ledger. After an edit, run `governor import`.
schema_version: 1

credits:
  tokens_per_credit: 1000000    # what one credit buys at a multiplier of 1
  default_monthly_credits: 100  # for each user
  timezone: UTC                 # where a month turns

routing:
  default: auto                 # or manual, quality_first, credit_first

auto:
  # Auto takes the cheapest model whose quality reaches the prompt's complexity.
  quality_threshold: {low: 75, medium: 85, high: 92}

# Each route is provider:model. The provider is a name of your choice, which you give to govern()
# with its client. The model is the id that the provider knows. Replace these three with yours.
models:
  acme:small:
    multiplier: 0.2             # its price, against your other models
    quality: 78                 # 0 to 100: your own judgement
  acme:medium:
    multiplier: 1
    quality: 88
  acme:large:
    multiplier: 4
    quality: 95                 # or by task type: {general: 95, coding: 97, ...}
    capabilities: [text, tool_use, vision]

# A user who is not listed gets every model and the default quota.
users:
  # ada: {monthly_credits: 500}
  # intern: {monthly_credits: 5, allow: [acme:small]}

storage:
  path: governor.db             # beside this file
