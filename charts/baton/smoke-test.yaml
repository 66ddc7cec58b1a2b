# What `helm test` runs. It needs the gateway, NATS, an executor, a verifier and their sandboxes.
name: smoke-test
steps:
  primes:
    code: output = sum(n for n in range(2, 1000) if all(n % d for d in range(2, n)))
    checks:
      - python: assert output == 76127
