package ovs

import (
	"regexp"
	"strconv"
)

// A port is disabled once "ovs-ofctl mod-port" has stopped its traffic. The database does not show that.
const disabledConfig = ` +config:.*NO_(?:RECV|FWD)\b`

var (
	disabledLine = regexp.MustCompile(`^` + disabledConfig)
	disabledPort = regexp.MustCompile(`(?m)^ (\d+)\(.*\n` + disabledConfig)
)

// disabledPorts returns the numbers of such ports. There are none while ovs-vswitchd is down, as a restart enables them.
func (s *Switch) disabledPorts() map[int]bool {
	if s.flowMonitor.err() != nil {
		return nil
	}
	numbers, _ := s.disabled.Get(s.portChanges.Load(), s.readDisabledPorts)
	return numbers
}

func (s *Switch) readDisabledPorts() (map[int]bool, error) {
	output, err := s.list("dump-ports-desc")
	numbers := map[int]bool{}
	for _, parts := range disabledPort.FindAllSubmatch(output, -1) {
		number, _ := strconv.Atoi(string(parts[1]))
		numbers[number] = true
	}
	return numbers, err
}
