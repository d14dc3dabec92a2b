version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    errcheck:
      exclude-functions:
        # Closing what was only read, or a connection that is being given up, has no outcome to act on.
        - (io.ReadCloser).Close
        - (net.Conn).Close
    nolintlint:
      require-explanation: true
      require-specific: true
    # A package imports only from the layers below it: see docs/architecture.md.
    depguard:
      rules:
        api:
          list-mode: strict
          files: ["${base-path}/api/*.go", "!$test"]
          allow: [$gostd]
        leaves:
          list-mode: lax
          files: ["${base-path}/catalog/pb/*.go", "${base-path}/internal/**/*.go", "!$test"]
          deny:
            - pkg: github.com/muster-registry/muster
          allow:
            - github.com/muster-registry/muster/internal
            - github.com/muster-registry/muster/api
        pure:
          list-mode: lax
          files: ["${base-path}/server/lease/*.go", "${base-path}/catalog/*.go", "${base-path}/acl/*.go", "!$test"]
          deny:
            - pkg: github.com/muster-registry/muster
          allow:
            - github.com/muster-registry/muster/internal
            - github.com/muster-registry/muster/api
            - github.com/muster-registry/muster/catalog
        checks-and-rpc:
          files: ["${base-path}/checks/*.go", "${base-path}/server/{rpc,internal/feed,raftstore}/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/muster-registry/muster/agent
            - pkg: github.com/muster-registry/muster/localstate
            - pkg: github.com/muster-registry/muster/checks
            - pkg: github.com/muster-registry/muster/server$
            - pkg: github.com/muster-registry/muster/server/rpc
        state:
          files: ["${base-path}/localstate/*.go", "${base-path}/server/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/muster-registry/muster/agent
            - pkg: github.com/muster-registry/muster/localstate
            - pkg: github.com/muster-registry/muster/server$
        convert:
          files: ["${base-path}/agent/convert/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/muster-registry/muster/agent
        agent-parts:
          files:
            - "${base-path}/agent/views/*.go"
            - "${base-path}/agent/tokens/*.go"
            - "${base-path}/agent/config/*.go"
            - "${base-path}/agent/metrics/*.go"
            - "${base-path}/agent/ui/*.go"
            - "!$test"
          list-mode: lax
          deny:
            - pkg: github.com/muster-registry/muster/agent
          allow:
            - github.com/muster-registry/muster/agent/convert
        httpapi:
          files: ["${base-path}/agent/httpapi/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/muster-registry/muster/agent$
            - pkg: github.com/muster-registry/muster/agent/agenttest
        agent:
          files: ["${base-path}/agent/*.go", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/muster-registry/muster/agent/agenttest
        product:
          files: ["!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hashicorp/consul
              desc: Consul's client is for compatibility tests only

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
