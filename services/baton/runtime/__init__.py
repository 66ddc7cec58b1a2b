"""The plumbing under every service. The only package that imports nats."""
