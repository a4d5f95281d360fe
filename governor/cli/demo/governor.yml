# The demo's policy. Its providers are all the simulator.
credits: {tokens_per_credit: 1000, default_monthly_credits: 1000000}
routing: {default: auto}
models:
  acme:mini: {multiplier: 0.1, quality: 78}
  acme:standard: {multiplier: 0.5, quality: 87}
  zenith:pro: {multiplier: 1, quality: 90}
  zenith:max: {multiplier: 4, quality: 96}
users:
  intern: {monthly_credits: 0.02, allow: [acme:mini, acme:standard]}
