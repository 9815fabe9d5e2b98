# Development tools are built into .tools, one folder a version, and stay out of go.mod.
TOOLS := $(CURDIR)/.tools
GEN_GO := $(TOOLS)/v1.36.12/protoc-gen-go
GEN_GRPC := $(TOOLS)/v1.6.2/protoc-gen-go-grpc
LINT := $(TOOLS)/v2.15.0/golangci-lint
$(GEN_GO): PACKAGE := google.golang.org/protobuf/cmd/protoc-gen-go
$(GEN_GRPC): PACKAGE := google.golang.org/grpc/cmd/protoc-gen-go-grpc
$(LINT): PACKAGE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint

# These take minutes to build. So each is the program on the path, or else that of a package of conda-forge.
fetched = $(or $(shell command -v $(1)),$(TOOLS)/$(2)/bin/$(1))
BUF := $(call fetched,buf,buf@1.66.0)
GRPCURL := $(call fetched,grpcurl,grpcurl@1.9.3)
HELM := $(call fetched,helm,kubernetes-helm@4.2.0)
GORELEASER := $(call fetched,goreleaser,goreleaser@2.11.2)

# conda-forge has no promtool, so it is the one on the path, or else Debian's.
PROMTOOL := $(call fetched,promtool,debian)

# A Python that has fasta2a, from conda-forge.
FASTA2A_PYTHON := $(TOOLS)/fasta2a/bin/python

GENERATE := PATH="$(dir $(GEN_GO)):$(dir $(GEN_GRPC)):$$PATH" $(BUF) generate

.PHONY: build test interop-tools test-node test-frameworks picture test-python race lint generate check-generated check-readme check-deploy check-alerts check-release release fuzz faults faults-long soak mutants bench

build:
	CGO_ENABLED=0 go build -o bin/gateway ./cmd/gateway

test:
	go test ./...

# The programs and packages that everything in interop uses, which leaves out ADK. This needs Node 20 or later.
interop-tools:
	go build -o interop/bin/ ./cmd/gateway ./examples/booking/airline
	cd interop && npm ci --workspaces=false

# The A2A JavaScript SDK, the console, the Node example and the typed examples against the real programs. This needs chromium and python3 on the path.
test-node: interop-tools
	cd examples/typed && npm ci && npm run build
	cd interop && npm run lint && npm test
	cd examples/node && npm ci && PATH="$(CURDIR)/interop/bin:$$PATH" npm test

# Agents on Google's ADK and on fasta2a, with scripted models, behind the bridge of the real gateway.
test-frameworks: interop-tools $(FASTA2A_PYTHON)
	cd interop && npm ci
	cd interop && FASTA2A_PYTHON="$(FASTA2A_PYTHON)" npm run test-frameworks

# The README's picture of the console. It needs what test-node needs.
picture: interop-tools
	cd interop && npm run picture

# The Python example behind a real sidecar. This needs Python 3.11 or later.
test-python: build
	PATH="$(CURDIR)/bin:$$PATH" python3 -B examples/python/test_agent.py

# The packages in which goroutines share state. RACE=./... takes twice as long.
RACE := ./auth/... ./client ./gateway $(addprefix ./internal/,admission bridge delivery federation memory/... observe/audit observe/logqueue \
	registry/... settings/loader sidecar store/postgres task/... transport/...)
race:
	CGO_ENABLED=1 go test -race -vet=off -short $(RACE)

lint: $(LINT) $(BUF)
	go vet ./...
	go mod tidy -diff
	$(LINT) run
	$(BUF) lint
	$(BUF) format --diff --exit-code

generate: $(BUF) $(GEN_GO) $(GEN_GRPC)
	$(GENERATE)

check-generated: $(BUF) $(GEN_GO) $(GEN_GRPC)
	out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && \
		$(GENERATE) --output "$$out" && diff -r -x '*.proto' proto "$$out/proto"

check-readme: $(GRPCURL)
	PATH="$(dir $(GRPCURL)):$$PATH" .ci/quick-start

check-deploy: $(HELM)
	PATH="$(dir $(HELM)):$$PATH" go test -tags helm -count 1 ./deploy

check-alerts: $(PROMTOOL)
	$(PROMTOOL) check rules deploy/monitoring/alerts.yaml
	$(PROMTOOL) test rules deploy/monitoring/alerts_test.yaml

check-release: $(GORELEASER)
	PATH="$(dir $(GORELEASER)):$$PATH" packaging/check

# Writes every archive and package of the commit's tag into dist, and publishes nothing.
release: $(GORELEASER)
	$(GORELEASER) release --clean --skip publish

# docs/faults.md describes these four, which need Linux. All but mutants need PostgreSQL too.
faults:
	go run ./faults

faults-long:
	go run ./faults -faults 200 -messages 1000000 -rate 800

soak:
	go run ./faults -soak 10m
	go run ./faults -soak 10m -layouts cluster

mutants:
	faults/mutants

FUZZTIME := 3m
fuzz:
	set -e; grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ target; do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s "$$(dirname "$$file")"; done

bench:
	go test -p 1 -run '^$$' -bench . -benchmem ./uai ./provenance ./internal/encoding/wire ./gateway
	go run ./bench

$(GEN_GO) $(GEN_GRPC) $(LINT):
	GOBIN="$(@D)" go install $(PACKAGE)@$(notdir $(@D))

$(BUF) $(GRPCURL) $(HELM) $(GORELEASER):
	@command -v micromamba >/dev/null || { echo "Install $(@F), or micromamba to fetch it." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(@D:/bin=)" --override-channels --channel conda-forge $(subst @,=,$(notdir $(@D:/bin=)))

$(FASTA2A_PYTHON): interop/frameworks/fasta2a/environment.yml
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches fasta2a." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(@D:/bin=)" --override-channels --channel conda-forge --file $<
	touch "$@"

# Debian 12 has it in the package of the server. That is only unpacked, since installing it starts one.
$(PROMTOOL):
	@command -v apt-get >/dev/null || { echo "Install promtool, which comes with Prometheus." >&2; exit 1; }
	work=$$(mktemp -d) && trap 'rm -rf "$$work"' EXIT && cd "$$work" && \
		{ apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } && \
		dpkg-deb --extract ./*.deb . && install -D usr/bin/promtool "$@"
