package ovs

import (
	"context"
	"regexp"
	"strconv"
)

// A port is muted once "ovs-ofctl mod-port" has stopped its traffic, of which the database shows nothing.
const mutedConfig = ` +config:.*NO_(?:RECV|FWD)\b`

var (
	mutedLine = regexp.MustCompile(`^` + mutedConfig)
	mutedPort = regexp.MustCompile(`(?m)^ (\d+)\(.*\n` + mutedConfig)
)

// mutedPorts returns their numbers, and none while ovs-vswitchd is down, as that forgets them.
func (s *Switch) mutedPorts() map[int]bool {
	if s.ofFlows.err() != nil {
		return nil
	}
	numbers, _ := s.muted.Get(s.mutings.Load(), s.readMutedPorts)
	return numbers
}

func (s *Switch) readMutedPorts() (map[int]bool, error) {
	ctx, cancel := context.WithTimeout(context.Background(), readPatience)
	defer cancel()
	output, err := s.ofctl(ctx, nil, "dump-ports-desc")
	if err != nil {
		s.ofFlows.distrust()
	}
	numbers := map[int]bool{}
	for _, parts := range mutedPort.FindAllSubmatch(output, -1) {
		number, _ := strconv.Atoi(string(parts[1]))
		numbers[number] = true
	}
	return numbers, err
}
