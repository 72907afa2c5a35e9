"""From rows to laws: tune, then fit."""
