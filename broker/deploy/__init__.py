"""From files to a published deployment. The only part of the broker that uses the sandbox."""
