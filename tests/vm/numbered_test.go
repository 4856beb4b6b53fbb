package vm

import (
	"fmt"
	"strconv"
	"strings"
)

// In a numbered config every object has the number in its name, and every address has it as its
// third byte. From one to the next, some objects are replaced and some are changed in place.
const numberedTemplate = `version: 1
ports:
  - {id: wan, name: wan-NUMBER, interface: eth0, addresses: [198.18.BYTE.10/24], gateway: 198.18.BYTE.1}
networks:
  - {id: kept, name: kept-NUMBER, port: wan-NUMBER, subnet: 10.1.BYTE.0/24}
  - {name: replaced-NUMBER, port: wan-NUMBER, subnet: 10.2.BYTE.0/24}
apps:
  - id: web
    name: web-NUMBER
    interfaces: [{network: kept-NUMBER, ip: 10.1.BYTE.10, publish: [{port: 8080, to: 80}], acl: [action: allow]}]
  - name: sensor-NUMBER
    interfaces: [{network: replaced-NUMBER, ip: 10.2.BYTE.10, acl: [{action: allow, remote: 10.2.BYTE.0/24}]}]
`

// numbered fills in the number and the byte of a config.
func numbered(template string, number int) string {
	return strings.NewReplacer("NUMBER", strconv.Itoa(number), "BYTE", strconv.Itoa(number%256)).Replace(template)
}

// ledger has the numbers of the last config that was sent to a node, and of the last for which
// "holdfast apply" was seen to succeed. It is kept on the host, where no power cut reaches it.
type ledger struct{ sent, acknowledged int }

func (l *ledger) applyNext(m *machine, wait bool) error {
	l.sent++
	output, err := m.run(fmt.Sprintf("echo %s | holdfast apply - --no-wait=%t", quote(numbered(numberedTemplate, l.sent)), !wait))
	if err != nil {
		return fmt.Errorf("apply config %d: %w\n%s", l.sent, err, output)
	}
	l.acknowledged = l.sent
	return nil
}
