version: "2"

run:
  build-tags: [image]

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - gocyclo
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      # Closing what was only read, and printing to a terminal, have no failure to act on.
      exclude-functions:
        - (io.Closer).Close
        - (net.Conn).Close
        - (*os.File).Close
        - (*github.com/fsnotify/fsnotify.Watcher).Close
        - (*github.com/holdfast-edge/holdfast/pubsub.Publisher).Close
        - (*github.com/insomniacslk/dhcp/dhcpv4/nclient4.Client).Close
        - (*text/tabwriter.Writer).Flush
        - golang.org/x/sys/unix.Close
        - fmt.Fprintf
        - fmt.Fprintln
        - os.Remove
        - os.RemoveAll
    forbidigo:
      forbid:
        - pattern: ^(netlink|nl)\.(Genl|Dev[Ll]ink)
          msg: the library's generic netlink header reads past its end; use package kernel
    gocyclo:
      min-complexity: 22
    misspell:
      locale: ""

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
