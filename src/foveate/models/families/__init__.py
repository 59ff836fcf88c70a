"""One adapter for each model family, which overrides what that family does differently."""
