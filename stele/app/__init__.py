"""Python apps: activities and workflows that are declared with decorators."""
