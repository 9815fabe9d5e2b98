version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # The services are uai.gateway.v1.Gateway and uai.gateway.v1.Admin.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
