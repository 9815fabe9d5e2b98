version: "2"
run:
  build-tags: [helm]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errchkjson
    - errorlint
    - forbidigo
    - gocritic
    - gosec
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      # Imports point down, as docs/architecture.md describes.
      rules:
        bottom:
          files: ["**/uai/*.go", "**/certs/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/uaigateway/uai-gateway/internal/encoding/yamlfile]
          deny:
            - pkg: github.com/uaigateway/uai-gateway
              desc: uai and certs import nothing of ours but the reader of YAML
        libraries:
          files: ["$all", "!**/examples/**"]
          deny:
            - {pkg: encoding/json, desc: JSON goes through github.com/go-json-experiment/json}
            - {pkg: github.com/goccy/go-yaml, desc: YAML goes through go.yaml.in/yaml/v3}
        core:
          files: ["**/internal/{admission,delivery,registry,federation,core}/**", "**/internal/task/*.go", "**/internal/task/{tasks,pack}/*.go", "!$test"]
          deny:
            - {pkg: google.golang.org/grpc, desc: the core knows no transport}
            - {pkg: net/http, desc: the core knows no transport}
            - {pkg: github.com/uaigateway/uai-gateway/internal/transport, desc: the core knows no transport}
            - {pkg: google.golang.org/protobuf, desc: the core knows no generated type}
            - {pkg: github.com/uaigateway/uai-gateway/proto, desc: the core knows no generated type}
            - {pkg: github.com/uaigateway/uai-gateway/internal/store/pebble, desc: the core knows no storage engine}
            - {pkg: github.com/uaigateway/uai-gateway/internal/store/postgres, desc: the core knows no storage engine}
            - {pkg: github.com/uaigateway/uai-gateway/internal/settings, desc: the core is given its settings}
            - {pkg: github.com/uaigateway/uai-gateway/gateway, desc: the core is given its settings}
        registry:
          files: ["**/internal/registry/**", "!$test"]
          deny:
            - {pkg: github.com/uaigateway/uai-gateway/internal/admission, desc: the registry is below the rest of the core}
            - {pkg: github.com/uaigateway/uai-gateway/internal/delivery, desc: the registry is below the rest of the core}
            - {pkg: github.com/uaigateway/uai-gateway/internal/task/tasks, desc: the registry is below the rest of the core}
            - {pkg: github.com/uaigateway/uai-gateway/internal/federation, desc: the registry is below the rest of the core}
        beside:
          files: ["**/internal/{admission,delivery}/**", "**/internal/task/{tasks,pack}/*.go", "!$test"]
          deny:
            - {pkg: github.com/uaigateway/uai-gateway/internal/admission$, desc: declare an interface for what is needed}
            - {pkg: github.com/uaigateway/uai-gateway/internal/delivery$, desc: declare an interface for what is needed}
            - {pkg: github.com/uaigateway/uai-gateway/internal/task/tasks, desc: declare an interface for what is needed}
            - {pkg: github.com/uaigateway/uai-gateway/internal/federation, desc: declare an interface for what is needed}
        store:
          files: ["**/internal/store/**", "!$test"]
          deny:
            - {pkg: github.com/uaigateway/uai-gateway/internal/admission, desc: a store knows nothing of its users}
            - {pkg: github.com/uaigateway/uai-gateway/internal/delivery, desc: a store knows nothing of its users}
            - {pkg: github.com/uaigateway/uai-gateway/internal/registry, desc: a store knows nothing of its users}
            - {pkg: github.com/uaigateway/uai-gateway/internal/transport, desc: a store knows nothing of its users}
        client:
          files: ["**/client/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/uaigateway/uai-gateway/internal/chans
            - github.com/uaigateway/uai-gateway/internal/delivery/fairshare
            - github.com/uaigateway/uai-gateway/internal/transport/gather
            - github.com/uaigateway/uai-gateway/internal/transport/resend
            - github.com/uaigateway/uai-gateway/internal/observe/spans
            - github.com/uaigateway/uai-gateway/internal/settings/watch
            - github.com/uaigateway/uai-gateway/internal/encoding/wire
            - github.com/uaigateway/uai-gateway/internal/encoding/yamlfile
          deny:
            - {pkg: github.com/uaigateway/uai-gateway/internal, desc: the client pulls in no server}
            - {pkg: github.com/uaigateway/uai-gateway/gateway, desc: the client pulls in no server}
            - {pkg: github.com/uaigateway/uai-gateway/auth, desc: the client pulls in no issuer}
        bridge:
          files: ["**/internal/bridge/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/uaigateway/uai-gateway/internal/bridge
            - github.com/uaigateway/uai-gateway/internal/encoding/a2aerror
            - github.com/uaigateway/uai-gateway/internal/encoding/a2aconv
            - github.com/uaigateway/uai-gateway/internal/chans
            - github.com/uaigateway/uai-gateway/internal/memory
            - github.com/uaigateway/uai-gateway/internal/observe/spans
          deny:
            - {pkg: github.com/uaigateway/uai-gateway/internal, desc: the bridge is built on the client alone}
            - {pkg: github.com/uaigateway/uai-gateway/gateway, desc: the bridge is built on the client alone}
            - {pkg: github.com/uaigateway/uai-gateway/auth, desc: the bridge is built on the client alone}
        sidecar:
          files: ["**/internal/sidecar/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/uaigateway/uai-gateway/internal/encoding/a2aconv
            - github.com/uaigateway/uai-gateway/internal/encoding/a2aerror
            - github.com/uaigateway/uai-gateway/internal/transport/admin
            - github.com/uaigateway/uai-gateway/internal/transport/drain
            - github.com/uaigateway/uai-gateway/internal/bridge
            - github.com/uaigateway/uai-gateway/internal/chans
            - github.com/uaigateway/uai-gateway/internal/memory/grpcmem
            - github.com/uaigateway/uai-gateway/internal/memory
            - github.com/uaigateway/uai-gateway/internal/transport/resend
            - github.com/uaigateway/uai-gateway/internal/observe/spans
            - github.com/uaigateway/uai-gateway/internal/encoding/wire
          deny:
            - {pkg: github.com/uaigateway/uai-gateway/internal, desc: the sidecar is built on the client and the bridge alone}
            - {pkg: github.com/uaigateway/uai-gateway/gateway, desc: the sidecar is built on the client and the bridge alone}
            - {pkg: github.com/uaigateway/uai-gateway/auth, desc: the sidecar is built on the client and the bridge alone}
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '^provenance\.Signer\.(Sign|Seal)$', msg: hop records are signed in internal/admission/signer}
    errcheck:
      exclude-functions: [fmt.Fprintf, fmt.Fprintln, (*os.File).Close]
    gosec:
      excludes:
        - G115 # conversions between integer types: sizes are bounded by the settings' checks
        - G304 # reading the files that the user names is the job
  exclusions:
    rules:
      - {path: '^internal/admission/signer/|^provenance/|^internal/testkit/|_test\.go$', linters: [forbidigo]}
      - {path: '^faults/|pebble/(power|damage)_test', text: G404} # faults follow from a seed
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/uaigateway/uai-gateway]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
