# What agent.py needs. "make test-frameworks" installs it into .tools.
channels:
  - conda-forge
dependencies:
  - python=3.13
  - fasta2a=0.6.0
  - opentelemetry-api=1.44.0
  - pydantic=2.13.4
  - starlette=1.6.0
  - uvicorn=0.54.0
