# Three made-up tiers, whose gaps are wider on the harder task types.
routing: {default: auto}
auto:
  quality_threshold: {low: 85, medium: 90, high: 94}
models:
  acme:small:
    multiplier: 0.2
    capabilities: [text, tool_use]
    quality: {general: 90, coding: 83, reasoning: 78, writing: 88, data_analysis: 82, tool_use: 84}
  acme:medium:
    multiplier: 1
    capabilities: [text, tool_use, vision]
    quality: {general: 93, coding: 91, reasoning: 89, writing: 93, data_analysis: 90, vision: 90, tool_use: 91}
  acme:large:
    multiplier: 4
    capabilities: [text, tool_use, vision]
    quality: {general: 95, coding: 96, reasoning: 96, writing: 95, data_analysis: 95, vision: 94, tool_use: 95}
