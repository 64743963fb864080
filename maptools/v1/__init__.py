"""Generated from proto/maptools/v1 by `make proto`. Do not edit."""
