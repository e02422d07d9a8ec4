"""Python apps in the catalog: their versions, their params and their stored modules."""
